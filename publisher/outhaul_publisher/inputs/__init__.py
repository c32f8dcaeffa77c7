"""Where requests come from, and what is checked before they are recorded."""
