"""A run that stands in for Nextflow's own publishing, and keeps publishDir's rules where ours differ."""
