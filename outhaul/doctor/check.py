# SEAM: cli/commands/doctor.py should import this from `checks`.
from outhaul.doctor.checks import Check

__all__ = ["Check"]
