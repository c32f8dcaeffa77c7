"""Every option, and where its value comes from."""
