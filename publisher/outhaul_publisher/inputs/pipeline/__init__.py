"""Publishing a Nextflow pipeline's outputs by rule, as its tasks finish. See docs/guide/rules.md."""
