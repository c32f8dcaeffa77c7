"""What goes along with a run when it is asked for. Each is imported only then."""
