"""A module for each command, named after it. Help and completion load them all, so heavy imports wait."""
