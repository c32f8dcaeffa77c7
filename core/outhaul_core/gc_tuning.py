"""Garbage collection, in the processes that are outhaul's own."""

import gc


def collect_seldom() -> None:
    """Thousands of live requests make the default thresholds scan the same objects over and over."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    gc.enable()
