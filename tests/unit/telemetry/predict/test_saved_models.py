import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from outhaul_core.errors import RequestError
from outhaul_telemetry.predict.model import MAX_MODEL_BYTES, load_model, save_model
from tests.conftest import CHECKOUT

# Written by the first release from made_up.aligner_tasks(250). Later ones must open it: never rewrite it.
VERSION_1 = Path(__file__).with_name("model-v1.json")
# Likewise, from aligner_tasks(20) and aligner_tasks(8, process="SORT"), with the feature `reads`.
VERSION_2 = Path(__file__).with_name("model-v2.json")


def test_a_saved_model_comes_back_the_same(model, tmp_path):
    save_model(model, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json") == model


def test_a_version_1_model_gives_its_first_answers_without_the_extra():
    program = f"""
import sys
sys.modules.update(numpy=None, scipy=None, sklearn=None)
from outhaul_telemetry.predict.model import load_model
row = {{"reads": 200_000, "hardware": "gpu"}}
print([value for predictor in load_model({str(VERSION_1)!r}).predictors for value in predictor.predict(row)])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT)
    assert json.loads(printed) == pytest.approx(
        [
            859_067,
            727_147,
            1_067_388,
            999_041_143,
            961_608_197,
            1_043_224_934,
            1_064_591_013,
            905_931_442,
            1_219_092_225,
        ],
        rel=1e-6,
    )


def test_a_version_2_model_opens_whole_and_advises_without_the_extra():
    assert json.loads(load_model(VERSION_2).model_dump_json()) == json.loads(VERSION_2.read_text())
    program = f"""
import sys
sys.modules.update(numpy=None, scipy=None, sklearn=None)
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.predict.advice import Adviser
from outhaul_telemetry.predict.model import load_model
task = TraceRecord(process="SORT", features={{"reads": 200_000}})
print(Adviser(load_model({str(VERSION_2)!r}), [task]).advice()[0].memory.by_attempt[0])
"""
    assert 1e9 < int(subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT)) < 1.2e9


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 3, "version 3 model.*upgrade"),
        (
            ["histories"],
            [{"process": "P", "target": "peak_rss", "needs": [[0]]}],
            "damaged at histories.0.needs",
        ),
        (["predictors", 0, "formula", "weights"], [1.0], "weights do not match"),
        (["predictors", 0, "formula", "intercept"], float("nan"), "damaged at predictors.0.formula"),
        (["predictors", 0, "formula", "products"], [[0, 99, 1.0]], "weights do not match"),
        (["predictors", 1, "inputs", 0, "low"], 0, "not positive"),
        (["predictors", 1, "inputs", 0, "high"], 1, "range is empty"),
        (["predictors", 2, "formula", "trees", 0], [[0, 0.5, 1, 1], [0, 0.5, 1, 1]], "points outside"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(tmp_path, path, value, message):
    stored = part = json.loads(VERSION_1.read_text())
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    (tmp_path / "m").write_text(json.dumps(stored))
    with pytest.raises(RequestError, match=message):
        load_model(tmp_path / "m")


@pytest.mark.parametrize("content", [b"", b"[]", b"[" * 100_000, pickle.dumps(print)], ids=len)
def test_other_files_are_not_models(tmp_path, content):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(RequestError, match="not an outhaul model"):
        load_model(tmp_path / "m")


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "m").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(RequestError, match="too large"):
        load_model(tmp_path / "m")
