"""Publishing a Nextflow pipeline's outputs by rule, as its tasks finish. See docs/rules.md."""

from publisher.ledger.rows import Problem
from publisher.pipeline.following import follow
from publisher.pipeline.rules import Rule, read_rules

__all__ = ["Problem", "Rule", "follow", "read_rules"]
