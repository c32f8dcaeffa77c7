"""Jobs on the head's own machine, with no server."""
