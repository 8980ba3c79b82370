"""`tutti train --profile`: the table, ops.json and the trace. It asserts relations between times, never speeds."""

import collections
import itertools
import json
import re
import signal
import subprocess

import numpy as np
import pytest

from harness import MODULE_ON_HOST, Run, command, refuse_constant, stand_in
from jobs import CLASSES, CONVNET, FEATURES, IMAGE, WIDE_MLP, classified, job
from processes import wait_until
from weights import assert_close, assert_same_bits


def read(run, name):
    return json.loads((run.output / "profile" / name).read_text("utf-8"), parse_constant=refuse_constant)


def rows(run):
    return {(row["layer"], row["op"]): row for row in read(run, "ops.json")["ops"]}


def tracks(run):
    """The slices by rank and the track's name. None overlaps the next, as viewers demand."""
    events = read(run, "trace.json")["traceEvents"]
    ranks = {e["pid"]: int(e["args"]["name"].split()[1]) for e in events if e["name"] == "process_name"}
    names = {e["tid"]: (ranks[e["pid"]], e["args"]["name"]) for e in events if e["name"] == "thread_name"}
    found = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            assert min(event["ts"], event["dur"]) >= 0
            found[names[event["tid"]]].append(event)
    for slices in found.values():
        assert all(first["ts"] + first["dur"] <= second["ts"] for first, second in itertools.pairwise(slices))
    return found


def traced_iterations(run, rank=0):
    return [event["args"]["iteration"] for event in tracks(run)[rank, "steps"] if event["name"] == "iteration"]


def test_the_figures_follow_from_the_model_and_the_metrics(tutti):
    tutti.write_data(*classified(rows=16))
    run = tutti.train(job(train={"iterations": 13}, data={"validation": "train.h5"}), "--profile")
    profile, ops = read(run, "ops.json"), rows(run)
    assert (profile["ranks"], profile["first_iteration"], profile["iterations"]) == (1, 4, 10)
    assert profile["compute_ms"] == pytest.approx(sum(run.column("compute_ms")[3:]), abs=1e-4)
    assert 0 < profile["coverage"] <= 1
    assert sum(row["share"] for row in ops.values()) == pytest.approx(profile["coverage"])
    assert sum(row["share"] for row in profile["layers"]) == pytest.approx(profile["coverage"])
    assert f"cover {profile['coverage']:.1%} of compute time" in run.result.stdout
    assert "warning" not in run.result.stderr or max(row["longest"]["ms"] for row in ops.values()) > 1000

    last = ops["2", "linear"]
    assert (last["calls"], last["kind"], last["pass"]) == (10, "linear", "forward")
    assert last["mean_ms"] == pytest.approx(last["total_ms"] / 10)
    assert last["gflops"] * last["mean_ms"] * 1e6 == pytest.approx(2 * 8 * 7 * CLASSES)
    assert last["gb_per_s"] * last["mean_ms"] * 1e6 == pytest.approx(4 * (8 * 7 + 7 * CLASSES + CLASSES + 8 * CLASSES))
    ratios = last["gflops"] / profile["peak_gflops"], last["gb_per_s"] / profile["peak_gb_per_s"]
    assert last["of_peak"] == pytest.approx(max(ratios))
    first = ops["0", "linear_weight_gradient"]
    assert first["gflops"] * first["mean_ms"] * 1e6 == pytest.approx(2 * 8 * 7 * FEATURES)
    assert [ops[key]["pass"] for key in (("(loss)", "loss"), ("(optimizer)", "update"))] == ["forward", "update"]
    assert (first["pass"], ops["1", "activation"]["gflops"]) == ("backward", None)

    trace = tracks(run)
    assert traced_iterations(run) == list(range(1, 14))
    assert sum(event["name"] == "validation" for event in trace[0, "steps"]) == len(run.events("validation"))
    drawn = [event["dur"] for event in trace[0, "ops"] if event["name"] == "linear" and event["args"]["layer"] == "2"]
    assert sum(drawn[3:]) == pytest.approx(1000 * last["total_ms"], abs=0.1)


def test_a_lookup_is_charged_for_its_rows_and_not_for_the_table(tutti):
    random = np.random.default_rng(0)
    tutti.write_data(random.integers(100_000, size=(16, 6)), random.integers(CLASSES, size=16))
    model = [{"embedding": {"rows": 100_000, "width": 4, "sparse": True}}, "flatten", {"linear": {"units": CLASSES}}]
    ops = rows(tutti.train(job(model=model), "--profile"))
    assert ops["0", "update_rows"]["pass"] == "update"
    assert max(row["gb_per_s"] * row["mean_ms"] * 1e6 for row in ops.values() if row["layer"] == "0") < 10_000


@pytest.mark.parametrize("sync", [{}, {"shared_memory": False, "every": 2}, {"average": "parameters", "every": 3}])
def test_profiling_changes_no_bit(tutti, sync):
    tutti.write_data(*classified(shape=IMAGE))
    config = job(model=CONVNET, sync=sync, train={"iterations": 12})
    plain, profiled = tutti.train(config, ranks=2), tutti.train(config | {"profile": True}, ranks=2)
    assert_same_bits(profiled.weights, plain.weights)
    assert not (plain.output / "profile").exists()
    assert profiled.result.stdout.count("profile of iterations 4 to 12, as the mean of 2 ranks") == 1
    assert rows(profiled)["0", "convolution"]["calls"] == 9
    assert any(row["pass"] == "sync" and row["share"] is None for row in rows(profiled).values())


CONVOLUTION = {"conv2d": {"channels": 32, "kernel": 3, "padding": 1, "bias": False}}
ATTENTION = [{"linear": {"units": 96}}, "layer_norm", {"attention": {"heads": 3, "causal": True}}, "mean_over_time"]


@pytest.mark.parametrize(
    ("shape", "layers"),
    [((3, 40, 40), [CONVOLUTION, "batch_norm", "tanh", CONVOLUTION, "global_avg_pool"]), ((400, 5), ATTENTION)],
)
def test_a_rehearsed_team_trains_the_same_weights_and_shows_each_ops_largest_part(tutti, shape, layers):
    tutti.write_data(*classified(shape=shape))
    config = job(model=[*layers, {"linear": {"units": CLASSES}}], optimizer={"type": "sgd", "lr": 0.01})
    plain, rehearsed = tutti.train(config), tutti.train(config | {"profile": {"threads": 20}})
    assert_close(rehearsed.weights, plain.weights, 1e-4)
    profile = read(rehearsed, "ops.json")
    parts = {key: row["largest_part"] for key, row in rows(rehearsed).items() if row["pass"] != "sync"}
    assert parts["(loss)", "loss"] == 1  # too small to share
    assert 1 / 20 - 1e-9 <= min(parts.values()) < 1
    assert profile["threads"] == 20
    assert profile["imbalance"] == pytest.approx(sum(row["imbalance"] for row in profile["layers"]))
    assert re.search(rf"^all ops +\S+ +{profile['imbalance']:.1%}$", rehearsed.result.stdout, re.MULTILINE)


def test_ranks_with_clocks_and_folders_of_their_own_share_one_trace(tutti):
    own_clock = ["unshare", "--time", "--fork", "--monotonic"]
    if subprocess.run(["env", *own_clock, "1", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("cannot make a time namespace")
    tutti.write_data(*classified(rows=400), chunks=(20, FEATURES), compression="gzip")
    data = {"train": str(tutti.folder / "train.h5"), "memory": "8KiB"}
    tutti.write_job(job(data=data, train={"iterations": 30}, output="out", checkpoint=False))
    for rank in range(2):
        (tutti.folder / f"host-{rank}").mkdir()
    script = f'cd host-$OMPI_COMM_WORLD_RANK; exec {" ".join(own_clock)} $((5000 * OMPI_COMM_WORLD_RANK)) "$@"'
    result = tutti("train", tutti.folder / "job.yaml", "--profile", ranks=2, wrapper=["sh", "-c", script, "sh"])
    run = Run(result.assert_done(), tutti.folder / "host-0" / "out")
    assert not (tutti.folder / "host-1" / "out" / "profile").exists()

    clock = [event["args"] for event in read(run, "trace.json")["traceEvents"] if event["name"] == "process_name"][1]
    assert abs(clock["clock_offset_us"] + 5000e6) <= clock["clock_error_us"] + 1
    trace = tracks(run)
    sums = [[event for event in trace[rank, "collectives"] if event["name"] == "all_reduce"] for rank in range(2)]
    assert len(sums[0]) >= 30
    for pair in zip(*sums, strict=True):
        left = min(event["ts"] + event["dur"] for event in pair)
        assert max(event["ts"] for event in pair) <= left + clock["clock_error_us"] + 1
    for rank in range(2):
        assert {event["name"] for event in trace[rank, "reader 1"]} >= {"read", "decode", "transform"}
        assert len(trace[rank, "loader 1"]) >= 30


def test_names_stay_text(tutti):
    name = 'a"b\\c</script>{0}%s\x1b[2Jé'
    tutti.write_data(*classified())
    model = [{"linear": {"units": CLASSES, "name": name}}]
    run = tutti.train(job(model=model, profile={"slow_op_ms": 1e-9}, output='o"ut\n'), ranks=2)
    assert (name, "linear") in rows(run)
    assert name in {event["args"].get("layer") for event in tracks(run)[1, "ops"]}
    assert "\x1b" not in run.result.text
    assert "</script>{0}%s" in run.result.stdout
    assert len(re.findall(r"warning: .* took [0-9.]+ ms at iteration \d+ on rank [01]", run.result.stderr)) == 5
    assert run.result.stderr.count("more ops took longer") == 1


def test_a_profile_may_come_and_go_with_the_jobs_of_a_run(tutti):
    tutti.write_data(*classified())
    config = job(output="out", train={"iterations": 4}, profile=False)
    assert not (tutti.train(config).output / "profile").exists()
    window = "--set", "profile.trace_from=9", "--set", "profile.trace_iterations=3"
    run = tutti.train(config, "--set", "train.iterations=20", "--profile", *window)
    assert read(run, "ops.json")["first_iteration"] == 8
    assert traced_iterations(run) == [9, 10, 11]
    tutti.train(config, "--set", "train.iterations=21")
    run = tutti.train(config, "--set", "train.iterations=22", "--profile")
    assert (read(run, "ops.json")["iterations"], traced_iterations(run)) == (1, [22])
    tutti.train(config, "--overwrite")
    assert list((run.output / "profile").glob("*")) == []


def test_an_interrupted_job_leaves_its_profile(tutti):
    tutti.write_data(*classified())
    tutti.write_job(job(model=WIDE_MLP, train={"iterations": 10**9}, output="out"))
    metrics = tutti.folder / "out" / "metrics" / "rank-0.jsonl"
    with tutti.start(command("train", "job.yaml", "--profile"), stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: metrics.exists() and '"iteration":60,' in metrics.read_text())
        process.send_signal(signal.SIGTERM)
        run = Run(tutti.finish(process), tutti.folder / "out")
    assert run.result.status == 75, run.result.text
    assert read(run, "ops.json")["iterations"] == run.event("end")["iterations"] - 3
    assert traced_iterations(run) == list(range(1, 51))


@pytest.mark.parametrize(
    ("profile", "facts"),
    [
        ("maybe", ["profile", "maybe"]),
        ({"slow_op": 5}, ["slow_op_ms"]),
        ({"slow_op_ms": 0}, ["profile.slow_op_ms"]),
        ({"threads": 0}, ["profile.threads"]),
        ({"trace_iterations": 0}, ["profile.trace_iterations"]),
        ({"trace_from": 7}, ["profile.trace_from", "7", "6"]),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tutti, profile, facts):
    tutti.write_data(*classified())
    tutti.attempt(job(profile=profile)).assert_error(*facts)
    assert not (tutti.folder / "out" / "run.yaml").exists()


def test_a_file_in_the_place_of_the_folder_is_refused_before_training(tutti):
    tutti.write_data(*classified())
    tutti.write("out/profile", "mine")
    tutti.attempt(job(), "--profile", ranks=2).assert_error("out/profile", "not a folder")
    assert (tutti.folder / "out" / "profile").read_text() == "mine"


def test_on_a_gpu_each_op_has_a_range(tutti):
    tutti.write_data(*classified())
    gpu = stand_in() | {"TUTTI_STAND_IN_NVTX": "1"}
    plain, profiled = tutti.train(job(), env=gpu), tutti.train(job(), "--profile", env=gpu)
    assert_same_bits(profiled.weights, plain.weights)
    assert (profiled.event("start")["backend"], rows(profiled)["2", "linear"]["calls"]) == ("cuda", 3)
    assert read(profiled, "ops.json")["peak_gflops"] > 0
    assert traced_iterations(profiled) == list(range(1, 7))
    assert "nvtx" not in plain.result.stdout
    if b"NVTX_INJECTION" not in MODULE_ON_HOST.read_bytes():
        pytest.skip("built without NVTX's header")
    assert profiled.result.stdout.count("nvtx push 2: linear\nnvtx pop\n") == 6
