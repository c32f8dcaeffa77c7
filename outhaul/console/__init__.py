"""What a person sees at a terminal, from the command or from inside Nextflow."""
