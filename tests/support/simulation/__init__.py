"""Seeded histories of one run. docs/verification.md says what is real and what is checked."""
