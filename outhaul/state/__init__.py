"""`--state-url`: runs, kept where any machine can watch them, stop them or take them up."""
