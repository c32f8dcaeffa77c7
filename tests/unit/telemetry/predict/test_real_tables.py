"""Accuracy on the tables published with Tesseract, against a log-linear baseline fitted here."""

import numpy as np
import pytest

from outhaul_telemetry.features.joining import join_table
from outhaul_telemetry.features.tables import read_table
from outhaul_telemetry.predict.training import evaluate

TABLES = [
    ("kinc.similarity_chunk", "chunks hardware_type n_rows n_cols", 1287, 4.0),
    ("hemelb.hemelb", "n_sites np hardware_type", 320, 12.7),
    ("gemmaker.fastq_dump", "sra_bytes", 769, 36.4),
    ("gemmaker.fastq_merge", "fastq_lines", 768, 42.6),
    ("gemmaker.download_runs", "n_spots n_remote_run_ids", 774, 74.5),
]


def log_linear_mape(records, features):
    kept = [record for record in records if record.exit == 0]
    columns = [np.ones(len(kept))]
    for name in features:
        values = np.array([record.features[name] for record in kept])
        columns += [values == level for level in set(values)] if name == "hardware_type" else [np.log(values)]
    design, actual = np.column_stack(columns), np.array([record.realtime for record in kept])
    predicted = np.empty(len(kept))
    for fold in range(5):
        held = np.arange(len(kept)) % 5 == fold
        predicted[held] = np.exp(design[held] @ np.linalg.lstsq(design[~held], np.log(actual[~held]))[0])
    return 100 * np.mean(abs(predicted - actual) / actual)


@pytest.mark.parametrize(("table", "features", "rows", "baseline"), TABLES)
def test_runtime_beats_the_baseline_and_intervals_hold(shared_data, table, features, rows, baseline):
    folder = shared_data / "tesseract"
    records = read_table(folder / f"{table}.trace.txt")
    if table.startswith("kinc"):
        records = join_table(records, folder / "kinc.import_emx.trace.txt", "dataset")

    score = evaluate(records, "realtime", features.split()).overall

    assert log_linear_mape(records, features.split()) == pytest.approx(baseline, abs=0.05)
    assert score.rows == rows
    assert score.mape < baseline - 0.05
    assert score.coverage >= 0.9


def test_minibench_joins_on_node_type_and_names_the_nodes_it_lacks(shared_data, warnings):
    folder = shared_data / "tesseract"
    records = read_table(folder / "kinc.similarity_chunk.trace.txt")

    joined = join_table(records, folder / "minibench.minibench.trace.txt")

    lacking = {
        record.features.get("node_type")
        for record in joined
        if "cpu_flops" not in record.features and record.exit == 0
    }
    assert lacking == {20, "25d", None}
    assert "'25d'" in warnings[0]
