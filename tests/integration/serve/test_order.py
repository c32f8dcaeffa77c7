"""However late `serve` comes to a run, an older file never lands on a newer one."""

import pytest

import outhaul
from tests.support.scene import publish
from tests.support.waiting import until


@pytest.fixture
def days(team):
    team.seed(team.W, {"mon/a": b"mon", "mon/b": b"mon", "tue/a": b"tue", "wed/c": b"wed"})
    return team.W + "mon/", team.W + "tue/", team.W + "wed/"


def test_detached_runs_with_one_target_go_in_order_and_others_do_not_wait(team, days):
    monday, tuesday = (team.detach(day, team.R) for day in days[:2])
    apart = [team.detach(days[1] + "a", team.R[:-1] + name) for name in ("-a1", "-a10")]
    team.stall(regex=r"(/b|-a1)$")
    team.serve()
    team.serve(state_dir="other")
    assert team.ended(apart[1])["exit_code"] == 0
    until(lambda: team.status(monday)["copied"] and team.status(apart[0])["pending"])
    assert team.status(tuesday)["state"] == "queued"
    team.carry_on(drop=False)
    assert [team.ended(run)["exit_code"] for run in (monday, tuesday)] == [0, 0]
    assert team.read(team.R) == {"a": b"tue", "b": b"mon"}


@pytest.mark.parametrize("with_marker", [False, True])
def test_a_run_does_not_replace_what_a_later_one_has_published(team, cli, days, with_marker):
    own = {"marker": team.R + "DONE"} if with_marker else {}
    monday = team.detach(days[0], team.R, **own)
    tuesday = publish(days[1], team.R, state_url=team.state, state_dir="elsewhere", **own)
    before = team.read(team.R)
    team.serve(may_delete=True)
    assert f"run {tuesday.run} has published" in team.ended(monday)["error"]
    assert team.read(team.R).items() >= before.items() and "resume" not in cli("wait", monday).err


def test_it_goes_on_beside_a_later_run_that_has_other_files_in_its_folder_and_does_not_prune_them(team, days):
    publish(days[2], team.R)
    team.seed(team.R, {"c": b"wed", "stale": b"old"}, age_s=60)
    monday = team.detach(days[0], team.R, prune=True)
    assert publish(days[2], team.R, state_url=team.state, state_dir="elsewhere").skipped == 1
    team.serve(may_delete=True)
    assert team.ended(monday)["copied"] == 2 and team.read(team.R)["c"] == b"wed"


def test_a_detached_run_that_was_cleaned_away_is_not_done_again(team, cli, days):
    team.serve()
    team.ended(team.detach(days[0], team.R))
    team.stop_serving()
    team.seed(team.R, {"a": b"newer"})
    assert cli("clean", "--before", "0s", "--state-url", team.state).out
    assert "is no longer there" in cli("resume").err and team.read(team.R)["a"] == b"newer"


def test_resume_takes_the_one_detached_run_that_is_unfinished(team, days):
    outhaul.cancel(stopped := team.detach(days[0], team.R))
    team.serve()
    team.ended(team.detach(days[2], team.R))
    resumed = outhaul.resume()
    assert (resumed.run, resumed.copied, resumed.warnings) == (stopped, 2, ())


@pytest.mark.parametrize("has_flag", [False, True])
def test_cancel_by_name_takes_the_run_that_is_open_and_does_not_guess(team, days, has_flag):
    where = {"state_url": team.state} if has_flag else {}
    first, second = (team.detach(day, team.R, run_name="nightly") for day in days[:2])
    with pytest.raises(outhaul.RequestError, match="2 open runs are named"):
        outhaul.cancel("nightly", **where)
    outhaul.cancel(second)
    assert outhaul.cancel("nightly", **where).run == first and team.status(first)["state"] == "interrupted"


def test_a_run_that_failed_here_and_was_finished_elsewhere_says_so(team, days):
    team.fault("error", status=403, operation="CopyObject")
    failed = publish(days[1], team.R, state_url=team.state)
    team.clear_faults()
    outhaul.resume(failed.run, state_url=team.state, state_dir="elsewhere")
    assert (failed.state, outhaul.status().state) == ("failed", "succeeded")


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_state_url_inside_a_source_is_not_published_or_moved(team, days, slash):
    team.state = team.W + "runs [1]*/"
    team.seed(team.W, {"runs 1x/kept": b"x"})
    queued = team.detach(days[0], team.R[:-1] + "-other/")
    assert publish(team.W[:-1] + slash, team.R, mode="move", state_url=team.state).copied == 5
    assert team.status(queued)["state"] == "queued" and outhaul.verify().state == "passed"
