import json
import random
import sys

import pytest

from outhaul_core.errors import RequestError
from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.candidates import candidate_features
from outhaul_telemetry.predict.estimates import check_processes, estimate
from outhaul_telemetry.predict.training import evaluate, train
from tests.support.made_up_tasks import aligner_tasks, true_runtime_ms


def changed(record, **fields):
    return record.model_copy(update=fields)


def test_each_target_gets_the_shape_and_features_that_made_it(model):
    found = {p.target: (p.formula.kind, [feature.name for feature in p.inputs]) for p in model.predictors}
    assert found == {
        "realtime": ("power law", ["hardware", "reads"]),
        "peak_rss": ("additive", ["reads"]),
        "write_bytes": ("boosted", ["reads"]),
    }


@pytest.mark.parametrize("target", ["realtime", "peak_rss", "write_bytes"])
def test_intervals_hold_about_95_in_100_new_tasks(model, target):
    found = [e for e in estimate(model, aligner_tasks(1000, seed=1)) if e.target == target]
    assert 0.9 <= sum(e.flag is None for e in found) / 1000 <= 0.99


def test_a_larger_input_than_any_seen_is_estimated_with_a_doubt(model):
    task = TraceRecord(features={"reads": 10**7, "hardware": "cpu"})
    runtime = estimate(model, [task])[0]
    assert runtime.estimate == pytest.approx(true_runtime_ms(10**7, "cpu"), rel=0.1)
    assert runtime.doubts == ["reads is outside the training range"]
    assert (runtime.actual, runtime.flag) == (None, None)


def test_missing_and_unknown_features_are_doubted(model):
    runtime = estimate(model, [TraceRecord(features={"hardware": "tpu"})])[0]
    assert runtime.doubts == ["this hardware was not trained on", "no number for reads"]


@pytest.mark.parametrize(
    ("factor", "code", "flag"),
    [(1, 0, None), (3, 0, "above"), (0.3, 0, "below"), (0.3, 137, None), (3, 137, "above")],
)
def test_tasks_outside_their_interval_are_flagged(model, factor, code, flag):
    realtime = int(factor * true_runtime_ms(5000, "gpu"))
    task = TraceRecord(
        process="ALIGN", exit=code, realtime=realtime, features={"reads": 5000, "hardware": "gpu"}
    )
    assert estimate(model, [task])[0].flag == flag


def test_estimating_only_unknown_processes_names_the_known_ones(model):
    with pytest.raises(RequestError, match=r"nothing for SORT.*ALIGN"):
        check_processes(model, [TraceRecord(name="SORT (1)")])


def test_evaluation_holds_out_kept_row_i_in_fold_i_mod_5():
    # Fold 0 alone takes twice as long, which the other folds cannot foresee.
    kept = [TraceRecord(exit=0, realtime=2000 if i % 5 == 0 else 1000) for i in range(50)]
    records = [*kept[:3], TraceRecord(exit=1, realtime=5), TraceRecord(realtime=5), *kept[3:]]
    result = json.loads(json.dumps(evaluate(records, "runtime").as_dict()))
    assert (result["rows"], result["coverage"]) == (50, 0.8)
    assert (result["mape"], result["median_ape"]) == pytest.approx((10, 0), abs=1e-6)


def test_choosing_among_many_useless_features_does_not_flatter_the_score():
    rng = random.Random(0)
    records = [
        TraceRecord(
            realtime=int(1e5 * rng.lognormvariate(0, 0.5)),
            features={f"f{i}": rng.random() for i in range(40)},
        )
        for _ in range(40)
    ]
    chosen = evaluate(records).overall
    blind = evaluate([changed(record, features=None) for record in records]).overall
    assert chosen.features
    assert chosen.mape >= blind.mape


def test_results_are_never_chosen_as_features():
    records = [
        changed(
            task,
            process=COPY_PROCESS,
            features={"runtime_hr": task.realtime / 3.6e6, "retries": task.realtime},
        )
        for task in aligner_tasks(30)
    ]
    assert train(records, ["realtime"]).predictors[0].inputs == []


def test_only_what_is_known_before_a_task_starts_is_a_candidate():
    before = "input_bytes largest_input_bytes n_reads n_peaks time_steps sample_id TaskInputSize cpu_mem_bw"
    after = (
        "scheduler_place_in_queue scheduler_init_throughput submit_to_k8s_time infiles_time out_label "
        "peakRss MaxRSS memory_GB disk_GB runtime_hr readBytes output_bytes cost CO2e taskId"
    )
    task = TraceRecord(machine_type="m5", features=dict.fromkeys(f"{before} {after}".split(), 1))
    directives = {"cpus", "accelerator", "accelerator_type", "queue"}
    assert set(candidate_features("P", [task])) == {*before.split(), *directives}


def test_a_target_that_is_always_zero_is_predicted_so():
    score = evaluate([TraceRecord(write_bytes=0)] * 30, "write_bytes").overall
    assert (score.mape, score.mae, score.coverage) == (None, 0, 1)


def test_processes_with_too_little_history_for_estimates_share_a_warning_and_keep_their_history(warnings):
    thin = [*aligner_tasks(18, process="SORT"), *aligner_tasks(1, process="QC")]
    model = train([*aligner_tasks(19), *thin], ["realtime"])
    assert [history.process for history in model.histories] == ["ALIGN", "SORT", "QC"]
    assert [predictor.process for predictor in model.predictors] == ["ALIGN"]
    assert warnings == ["too little history for estimates, which need 19 tasks: SORT and 1 more"]


def test_cached_repeats_add_no_history():
    tasks = [changed(task, hash=f"aa/{at:06}") for at, task in enumerate(aligner_tasks(10))]
    with pytest.raises(RequestError, match="too little history: ALIGN has 10 "):
        train(tasks * 3, ["write_bytes"])


def test_features_of_a_cached_repeat_are_kept():
    tasks = [changed(task, hash=f"aa/{at:06}") for at, task in enumerate(aligner_tasks(20))]
    [predictor] = train([*(changed(task, features=None) for task in tasks), *tasks], ["peak_rss"]).predictors
    assert (predictor.rows, predictor.inputs[0].name) == (20, "reads")


@pytest.mark.parametrize(
    ("targets", "features", "message"),
    [
        (["realtme"], None, "did you mean 'realtime'"),
        (None, ["read"], "did you mean 'reads'"),
        (["hardware"], None, "must be a number"),
        (["realtime"], ["realtime"], "both the target and a feature"),
    ],
)
def test_a_wrong_column_is_explained(targets, features, message):
    with pytest.raises(RequestError, match=message):
        train(aligner_tasks(30), targets, features)


@pytest.mark.parametrize("damage", [lambda at, n: f"{n:,}", lambda at, n: "12O0" if at == 3 else n])
def test_numbers_that_were_read_as_text_are_refused(damage):
    tasks = [
        changed(t, features={"reads": damage(at, t.features["reads"])})
        for at, t in enumerate(aligner_tasks(30))
    ]
    with pytest.raises(RequestError, match="'reads' looks numeric"):
        train(tasks, features=["reads"])


def test_a_named_feature_that_teaches_nothing_is_mentioned(warnings):
    train(aligner_tasks(30), features=["reads", "sample"])
    assert [warning.partition(":")[0] for warning in warnings] == ["sample could not be used for ALIGN"]


def test_training_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(RequestError, match="predict extra"):
        train(aligner_tasks(30))
