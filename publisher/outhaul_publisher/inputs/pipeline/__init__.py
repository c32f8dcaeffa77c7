"""Publishing a Nextflow pipeline's outputs by rule, as its tasks finish. See docs/guide/rules.md."""

from outhaul_publisher.inputs.pipeline.follower import follow
from outhaul_publisher.inputs.pipeline.rules import Rule, read_rules
from outhaul_publisher.ledger.rows import Problem

__all__ = ["Problem", "Rule", "follow", "read_rules"]
