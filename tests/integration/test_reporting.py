"""The lines that a run prints and the events that it records."""

import re
import socket

import numpy as np
import pytest

from harness import Tutti
from jobs import classified, job

NUMBER = r"\d+(?:\.\d+)?"
CLOCK = r"\d+(?::\d\d)+"
START = (
    r"\[rank (\d+)\] host: (\S+); back end: cpu; cores: \S+; threads: (\d+); vector level: (\w+); BLIS kernel: (\w+)"
)
TIMING = (
    rf"\[rank (?P<rank>\d+)\] ETL: (?P<etl_ms>{NUMBER}) ms; iteration (?P<iteration>\d+); "
    rf"iteration time: (?P<iteration_ms>{NUMBER}) ms; samples/sec: (?P<samples_per_second>{NUMBER}); "
    rf"batches/sec: (?P<batches_per_second>{NUMBER}); compute: (?P<compute_ms>{NUMBER}) ms; "
    rf"sync: (?P<sync_ms>{NUMBER}) ms; score: (?P<score>{NUMBER})"
)
PROGRESS = (
    rf"progress: iteration (\d+) of 12 \((\d+)%\); epoch (\d+); score after averaging: ({NUMBER}); time left: {CLOCK}"
)
VALIDATION = rf"validation: iteration (\d+); epoch (\d+); samples: (\d+); loss: ({NUMBER}); accuracy: ({NUMBER})%"
DONE = (
    rf"done: 12 iterations in {CLOCK}; samples/sec: {NUMBER}; ETL: ({NUMBER})%; compute: ({NUMBER})%; "
    rf"sync: ({NUMBER})%; validation loss: ({NUMBER}); accuracy: ({NUMBER})%"
)
TIMES = ("etl_ms", "compute_ms", "sync_ms", "iteration_ms")


@pytest.fixture(scope="module", params=[1, 2], ids=["alone", "two-ranks"])
def ranks(request):
    return request.param


@pytest.fixture(scope="module")
def run(tmp_path_factory, ranks):
    """Four epochs of three iterations."""
    tutti = Tutti(tmp_path_factory.mktemp("reporting"))
    tutti.write_data(*classified(24))
    tutti.write_data(*classified(7, seed=1), name="test.h5")
    return tutti.train(job({"validation": "test.h5"}, train={"epochs": 4}, log={"every": 4}), ranks=ranks)


def matches(run, pattern):
    return [match for line in run.result.stdout.splitlines() if (match := re.fullmatch(pattern, line))]


def numbers(match):
    return [float(group) for group in match.groups()]


def test_each_rank_introduces_itself(run, ranks):
    lines = sorted(match.groups() for match in matches(run, START))
    assert len(lines) == ranks
    for rank, line in enumerate(lines):
        start = run.event("start", rank)
        assert line == tuple(str(start[key]) for key in ("rank", "host", "threads", "vector_level", "blis_kernel"))
        assert (start["rank"], start["ranks"], start["backend"]) == (rank, ranks, "cpu")
        sizes = [start[key] for key in ("planned_iterations", "train_samples", "batch_size", "parameters")]
        assert sizes == [12, 24, 8, sum(tensor.size for tensor in run.weights.values())]
        assert (start["node"], start["nodes"]) == (0, 1)
        assert start["host"].split(".")[0] == socket.gethostname().split(".")[0]
        assert {"version", "cores", "arena_bytes", "shared_memory"} <= start.keys()


def test_timing_lines_are_means_of_the_events(run, ranks):
    lines = [{key: float(value) for key, value in match.groupdict().items()} for match in matches(run, TIMING)]
    expected = [(rank, iteration) for rank in range(ranks) for iteration in (4, 8, 12)]
    assert sorted((line["rank"], line["iteration"]) for line in lines) == expected
    for line in lines:
        events = run.events("iteration", int(line["rank"]))[: int(line["iteration"])][-4:]
        means = {key: np.mean([event[key] for event in events]) for key in (*TIMES, "score")}
        assert {key: line[key] for key in TIMES} == pytest.approx({key: means[key] for key in TIMES}, abs=0.011)
        assert line["score"] == pytest.approx(means["score"], abs=1e-3)
        assert 1000 / line["batches_per_second"] == pytest.approx(means["iteration_ms"], rel=0.05, abs=0.011)
        assert line["samples_per_second"] / line["batches_per_second"] == pytest.approx(8 / ranks, rel=0.05)


def test_progress_lines(run):
    lines = [numbers(match) for match in matches(run, PROGRESS)]
    assert [(line[0], line[2]) for line in lines] == [(4, 2), (8, 3), (12, 4)]
    for iteration, percent, _, score in lines:
        assert percent == pytest.approx(100 * iteration / 12, abs=1)
        assert score == pytest.approx(run.column("averaged_score")[int(iteration) - 1], abs=1e-3)


def test_a_log_has_no_control_codes(run):
    assert not {"\r", "\x1b", "\b"} & set(run.result.text)


def test_validation_lines_and_events(run, ranks):
    events = run.events("validation")
    assert [(event["iteration"], event["epoch"]) for event in events] == [(3, 1), (6, 2), (9, 3), (12, 4)]
    for match, event in zip(matches(run, VALIDATION), events, strict=True):
        expected = [event["iteration"], event["epoch"], 7, event["loss"], 100 * event["accuracy"]]
        assert numbers(match) == pytest.approx(expected, abs=0.006)
    assert [event for rank in range(1, ranks) for event in run.events("validation", rank)] == []


def test_the_closing_summary(run):
    (match,) = matches(run, DONE)
    *shares, loss, accuracy = numbers(match)
    last = run.events("validation")[-1]
    assert 0 < sum(shares) <= 100.2
    assert [loss, accuracy] == pytest.approx([last["loss"], 100 * last["accuracy"]], abs=0.006)


def test_iteration_events(run, ranks):
    for rank in range(ranks):
        assert run.column("iteration", rank=rank) == list(range(1, 13))
        assert run.column("epoch", rank=rank) == [epoch for epoch in range(1, 5) for _ in range(3)]
        for event in run.events("iteration", rank):
            *parts, whole = (event[key] for key in TIMES)
            assert min(parts) >= 0
            assert 0 < sum(parts) <= whole + 0.01
            assert min(event["wait_ms"], event["transfer_ms"], event["sent_bytes"]) >= 0
            assert event["wait_ms"] + event["transfer_ms"] == pytest.approx(event["sync_ms"], abs=1e-5)


def test_events_run_from_start_to_end(run, ranks):
    assert sorted(path.name for path in (run.output / "metrics").iterdir()) == [f"rank-{r}.jsonl" for r in range(ranks)]
    for rank in range(ranks):
        first, *_, last = run.events(rank=rank)
        assert (first["event"], last["event"]) == ("start", "end")
        assert (last["iterations"], last["samples"]) == (12, 96 // ranks)
        assert last["seconds"] > 0
        assert last["peak_memory_bytes"] > first["arena_bytes"]


def test_metrics_every_keeps_each_nth_iteration_with_its_own_figures(tutti):
    tutti.write_data(*classified())
    full, thin = (tutti.train(job(train={"iterations": 10}, log={"metrics_every": every})) for every in (1, 3))
    for key in ("iteration", "samples", "score"):
        assert thin.column(key) == full.column(key)[2::3]


def test_a_long_run_thins_out_its_metrics_and_goes_on_doing_so(tutti):
    tutti.write_data(*classified(4096))
    config = job(log={"every": 10**5}, output="out")
    tutti.train(config | {"train": {"iterations": 2**16 + 20}})
    run = tutti.train(config | {"train": {"iterations": 2**16 + 35}})
    events = run.events("iteration")
    assert [event["iteration"] for event in events[: 2**16]] == list(range(1, 2**16 + 1))
    later = [(event["iteration"] - 2**16, event["iterations"]) for event in events[2**16 :]]
    assert later == [(8, 8), (16, 8), (20, 4), (24, 4), (32, 8), (35, 3)]


def test_a_run_without_validation_reports_none(tutti):
    tutti.write_data(*classified())
    run = tutti.train(job())
    assert run.events("validation") == []
    assert "done: 6 iterations" in run.result.stdout
    assert not re.search("validation|accuracy", run.result.stdout)
