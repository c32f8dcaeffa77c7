"""outhaul inside Nextflow: the wrapper, the plugin's source, and the process that the plugin talks to."""
