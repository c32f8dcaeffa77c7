"""The Python API. It prints nothing, installs no signal handler and configures no logging."""
