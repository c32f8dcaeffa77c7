"""Nextflow's trace file, read and written."""
