"""Parameter names, shapes and initial values, and what `tutti summary` predicts."""

import re

import h5py
import numpy as np
import pytest
import yaml

from harness import ROOT, mentions
from jobs import CONVNET, IMAGE, classified, job
from weights import assert_same_bits, shapes

FROZEN = {"type": "sgd", "lr": 0}
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def conv(channels, kernel, **options):
    return {"conv2d": {"channels": channels, "kernel": kernel, **options}}


def arena(result):
    return int(re.search(r"\barena: (\d+) bytes", result.assert_done().stdout)[1])


def write_universes(tutti, side, count):
    for split in ("train", "validation"):
        folder = tutti.folder / "data" / "cosmoflow" / split
        folder.mkdir(parents=True)
        for index in range(count):
            with h5py.File(folder / f"{index}.h5", "w") as file:
                file["full"] = np.random.default_rng(index).integers(9, size=(side, side, side, 4), dtype=np.int16)
                file["unitPar"] = np.array([0.9, -0.8, 0.7, 0.1 * index], dtype=np.float32)


def test_initial_weights_follow_pytorch(tutti):
    tutti.write_data(*classified(8, (6, 5, 4)))
    model = [conv(128, [3, 2], groups=2), "batch_norm", "global_avg_pool", *[{"linear": {"units": 128}}] * 2]
    tensors = tutti.train(job(model=model, optimizer=FROZEN)).weights
    for layer, fan_in in {"0": 3 * 3 * 2, "3": 128, "4": 128}.items():
        weight, bias = (tensors[f"{layer}.{part}"] * fan_in**0.5 for part in ("weight", "bias"))
        assert 0.98 < abs(weight).max() <= 1.000001
        assert 0.8 < abs(bias).max() <= 1.000001
        assert weight.mean() == pytest.approx(0, abs=0.06)
        assert weight.std() == pytest.approx(3**-0.5, rel=0.05)
    assert abs(np.corrcoef(tensors["3.weight"].ravel(), tensors["4.weight"].ravel())[0, 1]) < 0.05
    assert (tensors["1.weight"] == 1).all()
    assert (tensors["1.bias"] == 0).all()


def test_containers_name_their_parameters(tutti):
    tutti.write_data(*classified(8, IMAGE))
    model = [
        conv(4, [3, 2], name="stem"),
        {"sequential": {"layers": ["relu", conv(6, 1, groups=2, bias=False)]}},
        {"repeat": {"times": 2, "layers": ["sigmoid", conv(6, 3, padding=2, dilation=2, bias=False)]}},
        {"residual": {"layers": [conv(5, 3, padding=1), "batch_norm"], "shortcut": [conv(5, 1, bias=False)]}},
        {"residual": {"name": "block", "layers": [conv(5, 1, bias=False, name="mix")]}},
        {"max_pool2d": {"kernel": 2}},
        "global_max_pool",
        {"linear": {"units": 3}},
    ]
    tensors = tutti.train(job(model=model, optimizer=FROZEN)).weights
    assert shapes(tensors) == {
        "stem.weight": (4, 3, 3, 2),
        "stem.bias": (4,),
        "1.1.weight": (6, 2, 1, 1),
        "2.0.1.weight": (6, 6, 3, 3),
        "2.1.1.weight": (6, 6, 3, 3),
        "3.0.weight": (5, 6, 3, 3),
        "3.0.bias": (5,),
        **{f"3.1.{part}": (5,) for part in NORM_PARTS},
        "3.shortcut.0.weight": (5, 6, 1, 1),
        "block.mix.weight": (5, 5, 1, 1),
        "7.weight": (3, 5),
        "7.bias": (3,),
    }
    assert not np.array_equal(tensors["2.0.1.weight"], tensors["2.1.1.weight"])


@pytest.mark.parametrize(("stored", "precision", "written"), [("f4", "fp64", "f8"), ("f8", "fp32", "f4")])
def test_weights_come_back_as_loaded_in_the_precision_of_the_run(tutti, stored, precision, written):
    tutti.write_data(*classified(8, IMAGE))
    random = np.random.default_rng(0)
    sizes = {"0.weight": (17, 3, 3, 2), "0.bias": (17,), "2.weight": (3, 17 * 7 * 6), "2.bias": (3,)}
    start = {name: random.normal(0, 0.1, size).astype(stored) for name, size in sizes.items()}
    init = tutti.write_weights(start | {"1.num_batches_tracked": np.array(4, "i8")})
    model = [conv(17, [3, 2]), "flatten", {"linear": {"units": 3}}]
    run = tutti.train(job(model=model, optimizer=FROZEN, init=init, precision=precision))
    assert_same_bits(run.weights, {name: value.astype(written) for name, value in start.items()})


@pytest.mark.parametrize(
    ("ranks", "precision", "sync"),
    [(1, "fp32", {"every": 1}), (1, "fp64", {"every": 2}), (3, "fp32", {"average": "parameters"})],
    ids=str,
)
def test_summary_predicts_the_arena(tutti, ranks, precision, sync):
    tutti.write_data(*classified(20, IMAGE))
    config = job({"validation": "train.h5"}, model=["batch_norm", *CONVNET], precision=precision, sync=sync)
    run = tutti.train(config, ranks=ranks)
    predicted = arena(tutti("summary", "job.yaml", "--ranks", ranks))
    assert predicted > 0
    assert [run.event("start", rank)["arena_bytes"] for rank in range(ranks)] == [predicted] * ranks


def test_summary_plans_for_the_ranks_it_was_started_with(tutti):
    tutti.write_data(*classified(64, IMAGE))
    tutti.write_job(job({"batch_size": 64}, model=CONVNET))
    launched = tutti("summary", "job.yaml", ranks=2)
    assert launched.stdout.count("arena: ") == 1
    assert arena(launched) == arena(tutti("summary", "job.yaml", "--ranks", 2)) < arena(tutti("summary", "job.yaml"))


def test_summary_lists_layers_without_reading_values_or_writing_files(tutti):
    x, y = classified()
    tutti.write_data(np.full_like(x, np.nan), y)
    tutti.write_job(job(model=[{"linear": {"units": 7, "name": "hidden"}}, {"linear": {"units": 3}}]))
    result = tutti("summary", "job.yaml", "--set", "model.0.linear.units=11").assert_done()
    row = next(line for line in result.stdout.splitlines() if "hidden" in line)
    assert mentions(row, "11")
    assert mentions(row, str(11 * 5 + 11))
    assert sorted(path.name for path in tutti.folder.iterdir()) == ["job.yaml", "train.h5"]


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_run_files_are_valid(tutti, path):
    (tutti.folder / "data").mkdir()
    for split in ("train", "test"):
        with h5py.File(tutti.folder / "data" / f"fashion-{split}.h5", "w") as file:
            file["images"] = np.random.default_rng(0).integers(256, size=(200, 28, 28), dtype=np.uint8)
            file["labels"] = np.arange(200, dtype=np.uint8) % 10
        with h5py.File(tutti.folder / "data" / f"imagenet-{split}.h5", "w") as file:
            file["images"] = np.zeros((4, 3, 224, 224), dtype=np.uint8)
            file["labels"] = np.arange(4, dtype=np.int32)
        with h5py.File(tutti.folder / "data" / f"segmentation-{split}.h5", "w") as file:
            file["images"] = np.zeros((4, 3, 16, 24), dtype=np.uint8)
            file["masks"] = np.zeros((4, 16, 24), dtype=np.uint8)
    sequences = {"text-64": 64, "text-128": 128, "text-1024": 1024, "clicks": 32, "features": 256}
    for name, length in (sequences | {"documents-train": 256, "documents-test": 256}).items():
        with h5py.File(tutti.folder / "data" / f"{name}.h5", "w") as file:
            for dataset in ("tokens", "next", "ids"):
                file[dataset] = np.ones((4, length), dtype=np.int32)
            file["labels"] = np.arange(4, dtype=np.int32) % 2
    if path.stem == "cosmoflow":
        write_universes(tutti, side=128, count=1)
    assert arena(tutti("summary", path)) > 0


def test_the_shipped_3d_model_learns_from_one_sample_a_file(tutti):
    write_universes(tutti, side=32, count=2)
    config = yaml.safe_load((ROOT / "configs" / "cosmoflow.yaml").read_text())
    config |= {"train": {"epochs": 3}, "schedule": {}, "optimizer": {"type": "sgd", "lr": 0.1}}
    first, *_, last = tutti.train(config, env={"OMP_NUM_THREADS": "1"}).column("loss", "validation")
    assert last < 0.9 * first
