"""What a checkpoint holds, going on from one, and what is refused."""

import shutil
import zlib

import h5py
import numpy as np
import pytest

from faults import history
from harness import stand_in
from jobs import CONVNET, IMAGE, classified, job
from weights import assert_close, assert_same_bits

NORMED = [CONVNET[0], "batch_norm", *CONVNET[1:]]
SPARSE = [{"embedding": {"rows": 70_000, "width": 4, "sparse": True}}, "flatten", {"linear": {"units": 3}}]
ADAM = {"type": "adamw", "lr": 0.01, "eps": 0.001, "weight_decay": 0.1}


def image_job(tutti, data=None, **sections):
    tutti.write_data(*classified(27, IMAGE))
    defaults = {
        "model": CONVNET,
        "optimizer": ADAM,
        "schedule": {"type": "cosine", "warmup": 6},
        "train": {"iterations": 14},
        "checkpoint": {"every": 4, "keep": 9, "keep_best": False},
        "output": "out",
    }
    return job({"validation": "train.h5"} | (data or {}), **(defaults | sections))


def checkpoint(tutti, iteration):
    return tutti.folder / "out" / "checkpoints" / f"iteration-{iteration:09}.h5"


def saved(tutti):
    return sorted(int(path.stem.split("-")[1]) for path in (tutti.folder / "out" / "checkpoints").glob("*.h5"))


def go_back_to(tutti, iteration):
    """As if the job had died just before its next checkpoint."""
    for later in saved(tutti):
        if later > iteration:
            checkpoint(tutti, later).unlink()
    (tutti.folder / "out" / "model.safetensors").unlink()


def contents(tutti):
    return {path: path.read_bytes() for path in (tutti.folder / "out").rglob("*") if path.is_file()}


def test_h5py_reads_the_weights_moments_and_checksums(tutti):
    model = [{"conv2d": CONVNET[0]["conv2d"] | {"name": "a/b"}}, *NORMED[1:]]
    run = tutti.train(image_job(tutti, model=model, sync={"every": 4}), ranks=2)
    assert saved(tutti) == [4, 8, 12, 14]
    with h5py.File(checkpoint(tutti, 14)) as file:
        header = {
            "format_version": 1,
            "iteration": 14,
            "optimizer_step": 4,
            "position": 97,
            "batch_size": 8,
            "ranks": 2,
        }
        assert {key: file.attrs[key] for key in header} == header
        assert file["run_file"][()] == (run.output / "run.yaml").read_bytes()
        assert_same_bits({name.replace("%2F", "/"): data[()] for name, data in file["weights"].items()}, run.weights)
        moments = file["optimizer/a%2Fb.weight"]
        assert {name: data.shape for name, data in moments.items()} == dict.fromkeys(
            ("exp_avg", "exp_avg_sq"), (5, 3, 3, 3)
        )
        for data in [*file["weights"].values(), *moments.values()]:
            assert data.attrs["crc32"] == zlib.crc32(data[()].tobytes())


@pytest.mark.parametrize(
    ("ranks", "sections"),
    [
        (1, {"model": NORMED, "precision": "bf16", "optimizer": {"type": "rmsprop", "lr": 0.001, "momentum": 0.5}}),
        (3, {"model": NORMED, "sync": {"every": 4}, "data": {"input": {"dataset": "features", "mean": "auto"}}}),
        (
            2,
            {
                "model": NORMED,
                "sync": {"average": "parameters", "every": 4},
                "data": {"augment": {"flip": "horizontal"}},
            },
        ),
        (2, {"optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.9}, "data": {"memory": "20KiB"}}),
        (2, {"model": SPARSE, "sync": {"every": 2}}),
        (2, {"model": SPARSE, "sync": {"average": "parameters", "every": 2}}),
    ],
)
def test_a_resumed_run_has_the_unbroken_runs_bits_and_metrics(tutti, ranks, sections):
    config = image_job(tutti, **sections)
    if config["model"] == SPARSE:
        tutti.write_data(np.random.default_rng(0).integers(69_980, 70_000, (27, 3)), classified(27)[1])
    run = tutti.train(config, ranks=ranks)
    weights, metrics = run.weights, history(run, ranks)
    go_back_to(tutti, 4)
    with (run.output / "metrics" / "rank-0.jsonl").open("a") as file:
        file.write('{"event":"iterat')
    run = tutti.train(config, ranks=ranks)
    assert "resuming after iteration 4" in run.result.stdout
    assert_same_bits(run.weights, weights)
    assert history(run, ranks) == metrics
    assert [event.get("resumed_from") for event in run.events("start")] == [None, 4]


def test_other_rank_counts_and_back_ends_go_on_with_the_same_batches(tutti):
    data = {"batch_size": None, "batch_size_per_rank": 4}
    config = image_job(tutti, data, precision="fp64", sync={"every": 2})
    expected = tutti.train(config, ranks=2).weights
    for iteration, launch in ((4, {"ranks": 3}), (8, {}), (12, {"ranks": 2, "env": stand_in(2)})):
        go_back_to(tutti, iteration)
        run = tutti.train(config, **launch)
        assert_close(run.weights, expected, 1e-11)
        events = [event for rank in range(3) for event in run.events("iteration", rank)]
        sizes = [sum(event["samples"] for event in events if event["iteration"] == number) for number in range(1, 15)]
        assert sizes == ([8, 8, 8, 3] * 4)[:14]


def test_a_finished_run_says_so_and_more_epochs_extend_it(tutti):
    config = image_job(tutti, train={"epochs": 1}, schedule={}, checkpoint={}, sync={"every": 2})
    weights = tutti.train(config, ranks=2).weights
    before = contents(tutti)
    assert "already finished" in tutti.attempt(config, ranks=3).assert_done().stdout
    assert contents(tutti) == before
    (tutti.folder / "out" / "model.safetensors").unlink()
    assert_same_bits(tutti.train(config).weights, weights)

    config["train"] = {"epochs": 3}
    run, unbroken = tutti.train(config, ranks=2), tutti.train(config | {"output": "unbroken"}, ranks=2)
    assert_same_bits(run.weights, unbroken.weights)
    assert history(run, 2) == history(unbroken, 2)


def test_after_a_short_last_window_an_extension_takes_whole_ones(tutti):
    config = image_job(tutti, train={"iterations": 5}, schedule={"warmup": 10}, sync={"every": 3})
    tutti.train(config)
    run = tutti.train(config, "--set=train.iterations=12")
    ends = [(event["iteration"], event["lr"]) for event in run.events("iteration") if "averaged_score" in event]
    assert ends == [(iteration, pytest.approx(0.001 * step)) for step, iteration in enumerate([3, 5, 8, 11, 12], 1)]


@pytest.mark.parametrize(
    ("change", "facts"),
    [
        ("model.0.conv2d.channels=6", ["model.0.conv2d.channels: 5 -> 6"]),
        ("optimizer.type=adam", ["adamw -> adam"]),
        ("data.input.mean=auto", ["data.input.mean: 0.0 -> auto"]),
        ("init.weights=other.safetensors", ["init.weights"]),
        ("seed=1", ["seed: 0 -> 1"]),
        ("data.batch_size=4", ["data.batch_size: 8 -> 4"]),
        ("data.train=other.h5", ["data.train", "other data"]),
        ("train.iterations=3", ["14", "3"]),
        ("optimizer.lr=0.5", ["finished", "optimizer.lr: 0.01 -> 0.5"]),
        ("checkpoint=false", ["exists"]),
    ],
)
def test_a_change_that_the_checkpoint_does_not_suit_is_refused(tutti, change, facts):
    config = image_job(tutti)
    tutti.write_data(*classified(27, IMAGE, seed=1), name="other.h5")
    tutti.train(config)
    before = contents(tutti)
    tutti.attempt(config, "--set", change).assert_error(*facts, "--overwrite")
    assert contents(tutti) == before


def test_moved_data_and_a_new_learning_rate_are_taken_up(tutti):
    config = image_job(tutti, schedule={})
    tutti.train(config)
    go_back_to(tutti, 8)
    tutti.write_data(*classified(27, IMAGE), name="moved.h5", compression="gzip")
    run = tutti.train(config, "--set=data.train=moved.h5", "--set=optimizer.lr=0.002", "--resume")
    assert "optimizer.lr: 0.01 -> 0.002" in run.result.stdout
    assert run.column("lr") == [0.01] * 8 + [0.002] * 6


def flip_a_weight(path):
    with h5py.File(path) as file:
        offset = file["weights/0.weight"].id.get_offset()
    return lambda data: data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


DAMAGE = {
    "halved": lambda _path: lambda data: data[: len(data) // 2],
    "empty": lambda _path: lambda _data: b"",
    "one bit": flip_a_weight,
    "run file": lambda _path: lambda data: data.replace(b"seed: 0", b"seed: 1"),
    "header": lambda _path: lambda data: data.replace(b"optimizer_step", b"optimizer_stop"),
}


def damage(path, kind):
    path.write_bytes(DAMAGE[kind](path)(path.read_bytes()))


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tutti, kind):
    config = image_job(tutti)
    weights = tutti.train(config).weights
    go_back_to(tutti, 12)
    damage(checkpoint(tutti, 12), kind)
    run = tutti.train(config)
    assert run.result.stderr.count("warning") == 1
    assert "iteration-000000012.h5' is damaged" in run.result.stderr
    assert run.events("start")[-1]["resumed_from"] == 8
    assert_same_bits(run.weights, weights)


@pytest.mark.parametrize("fault", ["damaged", "format version 2"])
def test_checkpoints_that_cannot_be_read_are_refused_and_kept(tutti, fault):
    config = image_job(tutti)
    tutti.train(config)
    if fault == "damaged":
        for iteration, kind in zip(saved(tutti), DAMAGE, strict=False):
            damage(checkpoint(tutti, iteration), kind)
    else:
        with h5py.File(checkpoint(tutti, 14), "r+") as file:
            file.attrs["format_version"] = 2
    before = contents(tutti)
    tutti.attempt(config, ranks=2).assert_error(fault, "iteration-000000014.h5")
    assert contents(tutti) == before


def test_a_checkpoint_that_cannot_be_written_ends_the_job_and_spares_the_others(tutti):
    config = image_job(tutti, checkpoint={"every": 4, "keep": 1}, train={"iterations": 4})
    tutti.train(config)
    before = checkpoint(tutti, 4).read_bytes()
    limit = ["bash", "-c", f'trap "" XFSZ; ulimit -f {len(before) // 2048}; exec "$@"', "bash"]
    result = tutti.attempt(config, "--set=train.iterations=12", wrapper=limit)
    result.assert_error("cannot write", "iteration-000000008.h5", "File too large", status=1)
    assert {path.name: path.read_bytes() for path in checkpoint(tutti, 4).parent.iterdir()} == {
        checkpoint(tutti, 4).name: before
    }
    assert tutti.train(config, "--set=train.iterations=12").column("iteration") == list(range(1, 13))


def overfitting_job(tutti, **train):
    tutti.write_data(*classified(16, seed=2), name="test.h5")
    tutti.write_data(*classified(16))
    sections = {"optimizer": {"type": "adam", "lr": 0.01}, "checkpoint": {"every": 2, "keep": 2}, "output": "out"}
    return job({"validation": "test.h5"}, train={"epochs": 60} | train, **sections)


@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_the_last_few_and_the_best_are_kept(tutti, metric):
    run = tutti.train(overfitting_job(tutti, metric=metric))
    best = min(run.events("validation"), key=lambda event: event[metric] * (1 if metric == "loss" else -1))["iteration"]
    assert saved(tutti) == [best, 118, 120]
    assert (run.output / "best-checkpoint.h5").resolve() == checkpoint(tutti, best).resolve()


def test_early_stopping_ends_the_run_and_more_patience_goes_on(tutti):
    config = overfitting_job(tutti, early_stopping={"patience": 3})
    for patience in (3, 5):
        run = tutti.train(config, f"--set=train.early_stopping.patience={patience}", ranks=2)
        losses = run.column("loss", "validation")
        assert np.argmin(losses) == len(losses) - 1 - patience
        assert run.events("end")[-1]["status"] == "stopped_early"
    assert "already finished" in tutti.train(config).result.stdout


def test_another_metric_is_not_compared_with_the_earlier_one(tutti):
    config = overfitting_job(tutti, early_stopping={"patience": 2})
    tutti.train(config, "--set=train.epochs=1", "--set=train.metric=accuracy")
    losses = tutti.train(config, "--resume").column("loss", "validation")[1:]
    assert np.argmin(losses) == len(losses) - 3


def test_a_run_whose_checkpoints_were_taken_away_is_not_started_again(tutti):
    config = image_job(tutti, train={"epochs": 10**6, "time_limit": "0.001s"})
    result = tutti.attempt(config, "--overwrite")
    assert (result.status, "without --overwrite" in result.stdout) == (75, True)
    shutil.rmtree(tutti.folder / "out" / "checkpoints")
    tutti.attempt(config).assert_error("another run")


def test_checkpoints_come_by_time(tutti):
    run = tutti.train(image_job(tutti, checkpoint={"every": "0.000001s", "keep": 99, "keep_best": False}))
    assert len(saved(tutti)) > 1
    assert saved(tutti) == [*run.column("iteration", "checkpoint"), 14]


@pytest.mark.parametrize(
    ("change", "facts"),
    [
        ("checkpoint.every=0", "checkpoint.every"),
        ("checkpoint.every=5 weeks", "checkpoint.every 10min"),
        ("checkpoint.keep=0", "checkpoint.keep"),
        ("train.time_limit=30", "time_limit unit"),
        ("train.early_stopping.patience=2", "early_stopping data.validation"),
        ("train.metric=mean_iou", "mean_iou pixel"),
        ("train.on_nan=ignore", "on_nan skip"),
    ],
)
def test_settings_that_cannot_work_are_refused(tutti, change, facts):
    tutti.write_data(*classified())
    tutti.attempt(job(), "--set", change).assert_error(*facts.split())
