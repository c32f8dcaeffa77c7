"""Reading what Nextflow leaves behind: trace files, task folders and lineage."""
