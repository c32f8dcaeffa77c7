"""Generated trees, options and targets, against a model of the rules."""

import tempfile

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.scene import Scene, publish

NAMES = ["a.bam", "a.txt", "d/a.bam", "d/b.txt", "d/e/c.bam", "d-e", "d2/a.txt", ".hidden", "x y+%"]
TREES = st.dictionaries(st.sampled_from(NAMES), st.sampled_from([b"", b"1", b"2", b"3", b"44", b"555"]))
GLOBS = {
    (): lambda path: False,
    ("**.bam",): lambda path: path.endswith(".bam"),
    ("d",): lambda path: path.startswith("d/"),
    ("*.txt", "d/e"): lambda path: path == "a.txt" or path.startswith("d/e/"),
}
OPTIONS = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["copy", "move"]),
        "overwrite": st.sampled_from([None, "true", "false", "standard", "lenient", "deep", "sha256"]),
        "pattern": st.sampled_from([(), *GLOBS]),
        "exclude": st.sampled_from([(), *GLOBS]),
        "prune": st.booleans(),
    }
)


def model(source, target, broken, mode, overwrite, pattern, exclude, prune):
    """The source, the target and the number of failures, when `broken` cannot be written."""
    left, result, failed = dict(source), dict(target), 0
    taken = {p for p in source | target if (not pattern or GLOBS[pattern](p)) and not GLOBS[exclude](p)}
    for path in taken & source.keys():
        new, old = source[path], target.get(path)
        if old is not None and (overwrite == "false" or (overwrite == "lenient" and len(old) == len(new))):
            continue
        is_guarded = mode == "move" and overwrite is None and old not in (None, new)
        if is_guarded or (path == broken and (old != new or overwrite == "true")):
            failed += 1
            continue
        result[path] = new
        if mode == "move":
            del left[path]
    if prune and source and not failed and mode == "copy":  # no record shows any to be a mere copy
        result = {path: data for path, data in result.items() if path in source or path not in taken}
    return left, result, failed if source else 1


@settings(max_examples=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(TREES, TREES, st.none() | st.sampled_from(NAMES), OPTIONS, st.sampled_from([1000, 2]))
def test_a_publish_equals_the_model_and_loses_no_bytes(
    standin, point_at, source, target, broken, options, page
):
    standin.reset(latency_scale=0, page_entries=page)
    s3 = Scene(point_at(standin))
    s3.seed(s3.W, source)
    s3.seed(s3.R, target, age_s=60)
    s3.fault("error", operation="CopyObject", key=f"run1/{broken}")
    with tempfile.TemporaryDirectory() as ledger:
        result = publish(s3.W, s3.R, state_dir=ledger, max_attempts=1, **options)
        left, there = s3.read(s3.W), s3.read(s3.R)
        assert (left, there, result.failed) == model(source, target, broken, **options)
        assert all(data in (left.get(path), there.get(path)) for path, data in source.items())

        s3.clear_faults()
        publish(s3.W, s3.R, state_dir=ledger, **options)
        left, there = s3.read(s3.W), s3.read(s3.R)
        assert all(data in (left.get(path), there.get(path)) for path, data in source.items())
