"""Ranks on several simulated nodes, sharded state, compression and longer periods, against the NumPy trainer."""

import importlib
import json
import re

import h5py
import numpy as np
import pytest

import reference
from faults import history
from harness import ROOT, stand_in
from jobs import FEATURES, classified, job
from test_arithmetic import HEAD, MOMENTUM, check, exact
from test_checkpoints import checkpoint, go_back_to
from test_embedding import bag, write_ids
from weights import assert_close, assert_same_bits

ADAM = {"type": "adamw", "lr": 0.01, "eps": 0.001, "weight_decay": 0.2, "no_decay": ["biases"]}
CLIPPED = ADAM | {"clip_norm": 0.5}
# In fp64, each of the middle layers fills a bucket, and the whole outgrows a round of messages.
LARGE = [{"linear": {"units": 401}}, "tanh", "batch_norm", *[{"linear": {"units": 401}}] * 4, HEAD]
SMALL = [{"linear": {"units": 37}}, "tanh", {"linear": {"units": 29}}, "tanh", HEAD]
LOCAL = {"average": "parameters", "every": 3}
OUTER = {"outer": {"lr": 0.6, "momentum": 0.7}}
LOW_RANK = {"compression": {"type": "powersgd", "rank": 2}}
SHARDED = {"shard_optimizer": True}


def on(nodes):
    """A digit for each rank, which is its node."""
    return {"ranks": len(nodes), "env": {"TUTTI_NODES": ",".join(nodes), "OMP_NUM_THREADS": "1"}}


def slow(optimizer):
    """Random weights of that width would otherwise blow rounding up."""
    return optimizer | {"lr": 1e-5}


@pytest.mark.parametrize(
    ("nodes", "sync", "optimizer"),
    [
        ("01", {}, ADAM),
        ("001", {"every": 2}, CLIPPED),
        ("0101", {"overlap": False}, MOMENTUM),
        ("0110", SHARDED, ADAM),
        ("00112", SHARDED, CLIPPED),
        ("012", SHARDED | {"every": 2}, ADAM),
        ("000", SHARDED | {"shared_memory": False}, CLIPPED),
        ("000111", SHARDED, MOMENTUM),
        ("0001122", LOCAL, ADAM),
        ("00000122", {}, CLIPPED),
        ("0123456", {}, MOMENTUM),
        ("0011223344", SHARDED, ADAM),
    ],
    ids=str,
)
def test_any_spread_of_ranks_gives_the_plain_result(tutti, nodes, sync, optimizer):
    config = exact({"batch_size": 24}, model=LARGE, optimizer=slow(optimizer), sync=sync, train={"iterations": 4})
    run = check(tutti, config, rows=72, **on(nodes))
    starts = [run.event("start", rank) for rank in range(len(nodes))]
    assert [(start["node"], start["nodes"]) for start in starts] == [(int(node), len(set(nodes))) for node in nodes]


@pytest.mark.parametrize(("nodes", "sync"), [("00011222", SHARDED), ("01234", SHARDED), ("0011", LOCAL)], ids=str)
def test_more_ranks_than_parameters(tutti, nodes, sync):
    model = [{"linear": {"units": 3, "bias": False}}]
    check(tutti, exact(model=model, optimizer=CLIPPED, sync=sync), **on(nodes))


def test_a_node_sends_the_gradients_once_whatever_its_ranks(tutti):
    tutti.write_data(*classified())
    config = job(model=LARGE, optimizer=slow(MOMENTUM), train={"iterations": 2})
    for nodes, sync, share in (
        ("00", {}, 0),
        ("0011", {}, 1),
        ("01", SHARDED, 1),
        ("01", {"compression": "bf16"}, 0.5),
    ):
        run = tutti.train(config | {"sync": sync}, **on(nodes))
        whole = sum(tensor.nbytes for tensor in run.weights.values())
        sent = sum(run.column("sent_bytes", rank=rank)[1] for rank, node in enumerate(nodes) if node == "0")
        assert sent / whole == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("nodes", "sync"), [("0011", {}), ("001", SHARDED | {"every": 2}), ("011", LOW_RANK)], ids=str)
def test_sparse_tables_on_several_nodes(tutti, nodes, sync):
    write_ids(tutti)
    config = job(model=bag(sparse=True), optimizer=ADAM, sync=sync, precision="fp64", checkpoint={"every": 4})
    spread = tutti.train(config | {"output": "out"}, **on(nodes))
    assert spread.event("start")["shared_memory"]
    alone = tutti.train(config).weights
    assert_close(spread.weights, alone, 1e-10)
    go_back_to(tutti, 4)
    assert_close(tutti.train(config | {"output": "out"}, **on(nodes)).weights, alone, 1e-10)


@pytest.mark.parametrize("sync", [{}, LOCAL], ids=str)
def test_without_room_in_shared_memory_the_ranks_use_plain_mpi_and_say_so(tutti, sync):
    launch = on("0011")
    launch["env"]["OMPI_MCA_osc_sm_backing_directory"] = "absent"
    run = check(tutti, exact(model=SMALL, optimizer=ADAM, sync=sync), **launch)
    assert run.result.stdout.count("average through plain MPI") == 1


@pytest.mark.parametrize(
    ("nodes", "sync"),
    [
        ("00", {"every": 3, "warmup": 4}),
        ("01", LOCAL | {"warmup": 2}),
        ("0", LOCAL | OUTER),
        ("001", LOCAL | OUTER | {"warmup": 2}),
        ("01", LOCAL | {"outer": {"lr": 1.5, "momentum": 0}, "warmup": 100}),
    ],
    ids=str,
)
def test_warmup_and_the_outer_optimizer(tutti, nodes, sync):
    model = [*SMALL[:2], "batch_norm", HEAD]
    config = exact(model=model, optimizer=ADAM, schedule={"type": "cosine"}, sync=sync, train={"epochs": 4})
    check(tutti, config, rows=22, **on(nodes))


def first_factors(tutti, config):
    """A warm-up leaves them as they were drawn."""
    tutti.write_data(*classified())
    warm = {"sync": config["sync"] | {"warmup": 1}, "train": {"iterations": 1}, "output": "out"}
    tutti.train(config | warm | {"data": config["data"] | {"validation": "train.h5"}})
    with h5py.File(checkpoint(tutti, 1)) as file:
        return {name: group["factor_2"][()] for name, group in file["sync"].items() if "factor_2" in group}


@pytest.mark.parametrize(
    ("nodes", "sync"),
    [("0", {}), ("001", {"every": 2, "warmup": 1}), ("01", LOCAL), ("011", LOCAL | OUTER | {"warmup": 2})],
    ids=str,
)
def test_powersgd_follows_the_paper(tutti, nodes, sync):
    config = exact(model=SMALL, optimizer=ADAM, sync=sync | LOW_RANK, train={"epochs": 3})
    factors = first_factors(tutti, config)
    assert "2.weight" in factors
    check(tutti, config, factors=factors, **on(nodes))


def to_bf16(values):
    bits = values.astype("f4").view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4").astype("f8")


@pytest.mark.parametrize(
    ("nodes", "sync"), [("012", {}), ("0011", SHARDED), ("0011", {"average": "parameters"})], ids=str
)
def test_bf16_rounds_each_nodes_sum_and_the_total(tutti, nodes, sync):
    ranks, share = len(nodes), 4
    x, y = classified(ranks * share)
    tutti.write_data(x.astype("f4"), y)
    config = job(
        {"batch_size": len(x), "shuffle": False},
        model=SMALL,
        optimizer={"type": "sgd", "lr": 1},
        sync=sync | {"compression": "bf16"},
        train={"iterations": 1},
    )
    start = {name: to_bf16(value / 4) for name, value in reference.random_weights(config, FEATURES).items()}
    got = tutti.train(config | {"init": tutti.write_weights(start)}, **on(nodes)).weights

    replica = reference.Replica(config, start)
    node_of_row = np.repeat(list(nodes), share)
    sums = [replica.differentiate(x[node_of_row == node], y[node_of_row == node])[2] for node in sorted(set(nodes))]
    for name, value in start.items():
        terms = [gradients[name] / share for gradients in sums]
        expected = to_bf16(sum(map(to_bf16, terms))) / ranks
        error = abs(value - got[name] - expected)
        # In fp32, a few values fall on the other side of a rounding boundary.
        assert (error < 1e-7).mean() > 0.9 or error.size < 10
        assert (error <= sum(map(abs, terms)) / 2**7 + 1e-7).all()


def test_bf16_takes_large_gradients(tutti):
    tutti.write_data(np.ones((2, 1)), np.full((2, 1), -20_000.0))
    config = job(
        {"batch_size": 2}, model=[{"linear": {"units": 1, "bias": False}}], loss="mse", train={"iterations": 1}
    )
    config |= {"sync": {"compression": "bf16"}, "init": tutti.write_weights({"0.weight": np.zeros((1, 1))})}
    assert tutti.train(config, **on("01")).weights["0.weight"] == pytest.approx(-4000, rel=2**-8)


def resumable(tutti, sync, **sections):
    tutti.write_data(*classified(27))
    defaults = {"train": {"iterations": 11}, "checkpoint": {"every": 4, "keep": 9}, "output": "out"}
    return job(model=SMALL, optimizer=ADAM, sync=sync, **(defaults | sections))


def rewind(tutti):
    first = min(int(path.stem.split("-")[1]) for path in (tutti.folder / "out" / "checkpoints").glob("*.h5"))
    go_back_to(tutti, first)


@pytest.mark.parametrize(
    ("nodes", "sync"),
    [
        ("001", {"every": 2, "warmup": 5}),
        ("001", SHARDED | {"compression": "bf16"}),
        ("012", LOW_RANK),
        ("01", LOCAL | {"compression": "bf16"}),
        ("001", LOCAL | OUTER | LOW_RANK | {"warmup": 2}),
    ],
    ids=str,
)
def test_a_resumed_run_has_the_same_bits(tutti, nodes, sync):
    config = resumable(tutti, sync)
    run = tutti.train(config, **on(nodes))
    weights, events = run.weights, history(run, len(nodes))
    rewind(tutti)
    run = tutti.train(config, **on(nodes))
    assert "resuming after" in run.result.stdout
    assert_same_bits(run.weights, weights)
    assert history(run, len(nodes)) == events


@pytest.mark.parametrize(
    ("sync", "later", "nodes"), [(SHARDED, SHARDED, "01"), (SHARDED, {}, "0"), (LOW_RANK, LOW_RANK, "00")], ids=str
)
def test_shards_and_residuals_carry_over_to_another_rank_count(tutti, sync, later, nodes):
    config = resumable(tutti, sync, precision="fp64")
    unbroken = tutti.train(config, **on("011")).weights
    rewind(tutti)
    assert_close(tutti.train(config | {"sync": later}, **on(nodes)).weights, unbroken, 1e-9)


@pytest.mark.parametrize("sync", [SHARDED, LOCAL | OUTER | LOW_RANK], ids=str)
def test_the_cuda_module_averages_and_resumes_as_the_cpu_does(tutti, sync):
    config = resumable(tutti, sync, precision="fp64")
    on_cpu = tutti.train(config | {"output": "cpu"}, ranks=2).weights
    for _ in range(2):
        assert_close(tutti.train(config | {"device": "cuda"}, ranks=2, env=stand_in()).weights, on_cpu, 1e-9)
        rewind(tutti)


def test_the_period_that_auto_chose_is_logged_recorded_and_kept(tutti):
    config = resumable(tutti, {"average": "parameters", "every": "auto", "max_share": 0.999999})
    run = tutti.train(config, **on("01"))
    every = int(re.search(r"auto chose (\d+)", run.result.stdout)[1])
    weights, recorded = run.weights, run.run_file
    assert recorded["sync"]["every"] == every
    assert_same_bits(tutti.train(recorded | {"output": "again"}, **on("01")).weights, weights)
    rewind(tutti)
    run = tutti.train(config, **on("01"))
    assert "auto chose" not in run.result.stdout
    assert run.run_file["sync"]["every"] == every
    assert_same_bits(run.weights, weights)


def test_auto_is_kept_when_a_later_job_turns_it_on(tutti):
    tutti.write_data(*classified())
    for epochs, every, chooses in ((1, 1, False), (2, "auto", True), (3, "auto", False)):
        config = job(sync={"average": "parameters", "every": every}, train={"epochs": epochs}, output="out")
        assert ("auto chose" in tutti.train(config, "--resume", **on("01")).result.stdout) == chooses


@pytest.mark.parametrize(
    ("sections", "facts"),
    [
        ({"sync": {"every": "auto"}}, ["sync.every", "parameters"]),
        ({"sync": LOCAL | {"max_share": 0.1}}, ["sync.max_share", "auto"]),
        ({"sync": LOCAL | {"every": "auto", "max_share": 10}}, ["sync.max_share", "10"]),
        ({"sync": {"outer": True}}, ["sync.outer", "parameters"]),
        ({"sync": LOCAL | SHARDED}, ["sync.shard_optimizer", "gradients"]),
        ({"sync": SHARDED | {"compression": "powersgd"}}, ["sync.shard_optimizer", "powersgd"]),
        ({"sync": {"compression": "fp16"}}, ["sync.compression", "bf16"]),
        ({"sync": {"compression": {"type": "bf16", "rank": 2}}}, ["rank"]),
        ({"sync": {"compression": {"type": "powersgd", "rank": 0}}}, ["rank"]),
        ({"sync": {"compression": "bf16"}, "precision": "fp64"}, ["sync.compression", "fp64"]),
        ({"sync": LOW_RANK, "train": {"epochs": 1, "on_nan": "skip"}}, ["sync.compression", "on_nan"]),
    ],
    ids=str,
)
def test_a_combination_that_makes_no_sense_is_refused(tutti, sections, facts):
    tutti.write_data(*classified())
    tutti.attempt(job(**sections)).assert_error(*facts)


def predictions(tutti, sync, *flags):
    tutti.write_job(job(model=LARGE, sync=sync, train={"iterations": 100}, output="out"))
    return json.loads(tutti("scaling", "job.yaml", "--json", *flags).assert_done().stdout)["predictions"]


@pytest.mark.parametrize("flag", ["--bandwidth", "--latency", "--step-ms"])
def test_the_scaling_model_refuses_nan(tutti, flag):
    tutti("scaling", "job.yaml", flag, "nan").assert_error(flag, "not a number")


def test_the_scaling_model_on_a_link_that_dwarfs_compute(tutti):
    tutti.write_data(*classified())
    link, whole = ["--bandwidth", "1e-6", "--latency", "0"], 4 * 4 * 401 * 402
    rows = predictions(tutti, {"overlap": False}, *link, "--ranks-per-node", "2")
    assert [row["ranks"] for row in rows] == [2**power for power in range(1, 11)]
    for row in rows:
        assert row["node_bytes"] == pytest.approx(2 * whole * (1 - 2 / row["ranks"]), rel=0.02)
        assert row["sync_ms"] == pytest.approx(row["node_bytes"] * 8)
    sparing = predictions(tutti, LOCAL | {"every": 10, "compression": "bf16"}, *link)
    assert sparing[0]["node_bytes"] == pytest.approx(whole / 20, rel=0.02)
    assert not (tutti.folder / "out").exists()


def test_scaling_measures_the_link_between_nodes_and_calls_its_table_a_prediction(tutti):
    tutti.write_data(*classified())
    tutti.write_job(job(sync={"average": "parameters", "every": "auto"}))
    text = tutti("scaling", "job.yaml", **on("001")).assert_done().stdout
    assert re.search(r"^link: .*\(measured\); ranks a node: 2$", text, re.MULTILINE)
    assert text.count("A prediction") == 1


def test_scaling_agrees_with_the_transport_under_simgrid(tutti, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/scale")
    fat_tree = importlib.import_module("fat_tree")
    if not fat_tree.PROGRAM.exists():
        pytest.skip("the build has no SimGrid")
    tutti.write_data(*classified())
    config = job(model=LARGE, optimizer=slow(MOMENTUM), train={"iterations": 2}, output="out")
    whole = sum(tensor.nbytes for tensor in tutti.train(config, "--profile").weights.values())
    profile = tutti.folder / "out/profile/ops.json"
    measured = json.loads(profile.read_text())
    # On so slow a link, neither the times of the ops nor those of the additions count.
    monkeypatch.chdir(tutti.folder)
    messages = []
    for ranks, ranks_per_node in ((4, 1), (32, 2), (64, 1)):
        cluster = fat_tree.Job(tutti.folder / "job.yaml", ranks, ranks_per_node, gigabits=0.01)
        predicted, add_rate = fat_tree.predict(cluster, step_ms=1)
        simulated = fat_tree.simulate(cluster, profile, measured["compute_ms"] / measured["iterations"], add_rate)
        assert simulated["iteration_ms"] == pytest.approx(predicted["iteration_ms"], rel=0.05)
        assert simulated["sent_bytes"] * ranks_per_node == pytest.approx(2 * whole * (1 - ranks_per_node / ranks), 0.02)
        messages.append(simulated["messages"])
    assert messages[2] <= 3 * messages[0]
