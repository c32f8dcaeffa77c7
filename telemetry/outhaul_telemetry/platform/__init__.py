"""Reporting to Seqera Platform."""
