"""Seeded histories of one run. docs/design/verification.md says what is real and what is checked."""
