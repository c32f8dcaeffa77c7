"""Whether requests can get in each other's way, judged by their paths alone."""

from collections.abc import Iterable

from outhaul_publisher.ledger.plan import Plan

Span = tuple[str, bool]  # a path with a slash at its end, and whether it is written to

# The slash makes `a/b/` sort straight after `a/`, and before `a-b/`.
_SPANS = """
    SELECT rtrim(source, '/') || '/' AS path, 0 FROM requests WHERE run = ?1
    UNION ALL SELECT rtrim(reach, '/') || '/', 1 FROM requests WHERE run = ?1 ORDER BY path
"""


def spans_of(source: str, reach: str) -> tuple[Span, Span]:
    return (source.rstrip("/") + "/", False), (reach.rstrip("/") + "/", True)


def overlap(spans: Iterable[Span]) -> bool:
    """Given spans in order, whether a target holds, or lies in, another target or a source."""
    outer_source = outer_target = "\0"
    for path, is_target in spans:
        if path.startswith(outer_target) or (is_target and path.startswith(outer_source)):
            return True
        if is_target:
            outer_target = path
        elif not path.startswith(outer_source):
            outer_source = path
    return False


def meet(ours: Iterable[Span], theirs: Iterable[Span]) -> bool:
    """Like `overlap`, but only between one of ours and one of theirs."""
    outer = [["\0", "\0"], ["\0", "\0"]]  # each side's outermost source and target so far
    sided = sorted((*span, side) for side, spans in enumerate((ours, theirs)) for span in spans)
    for path, is_target, side in sided:
        other_source, other_target = outer[1 - side]
        if path.startswith(other_target) or (is_target and path.startswith(other_source)):
            return True
        if not path.startswith(outer[side][is_target]):
            outer[side][is_target] = path
    return False


def needs_whole_plan(plan: Plan) -> bool:
    """Whether a refusal could show only in the files, so that all must be planned before the first write."""
    receipt = plan.run.settings.get("receipt") or ""
    is_unforeseeable = plan.db.value(
        # On a disk, a link can make any two paths one.
        "SELECT 1 FROM requests WHERE run = ?1 AND (renamed OR target LIKE '/%'"
        " OR source LIKE '/%' AND ?2 LIKE '/%' OR instr(?2 || '/', rtrim(source, '/') || '/') = 1) LIMIT 1",
        *(plan.run.id, receipt),
    )
    return bool(is_unforeseeable) or overlap(plan.db.each(_SPANS, plan.run.id))
