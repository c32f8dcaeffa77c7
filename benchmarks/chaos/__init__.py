"""Publishing while workers and heads are killed, Redis is wiped and requests fail."""
