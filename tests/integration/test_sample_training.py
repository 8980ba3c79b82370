"""Training on windows, patches, padded rows and weighted draws: any rank count, resumed runs, and what is decoded."""

import h5py
import numpy as np
import pytest

from harness import Run
from test_checkpoints import go_back_to
from trained import evaluate
from weights import assert_close, assert_same_bits

GZIP = {"compression": "gzip", "compression_opts": 1}


def windows(folder):
    random = np.random.default_rng(0)
    for index, times in enumerate((np.arange(70), np.delete(np.arange(70, 160), 40))):
        with h5py.File(folder / f"part-{index}.h5", "w") as file:
            file["time"] = times
            for name in "uv":
                file.create_dataset(name, data=random.normal(size=(len(times), 40)), chunks=(2, 40), **GZIP)
    past = {"dataset": ["u", "v"], "steps": [-2, -1, 0], "mean": "auto", "std": "auto"}
    data = {"train": "part-*.h5", "input": past, "target": {"dataset": "u", "steps": 1}, "memory": "60kB"}
    return data, ["flatten", {"linear": {"units": 40}}], {"loss": "mse"}


def patches(folder):
    random = np.random.default_rng(0)
    for index in range(5):
        image = random.normal(size=(2, 9 + index, 17 - index))
        with h5py.File(folder / f"scan-{index}.h5", "w") as file:
            file.create_dataset("image", data=image, chunks=(1, 4, 4), **GZIP)
            file["label"] = (image[0] > 1.5).astype("u1")
    data = {"train": "scan-*.h5", "samples": "files", "input": {"dataset": "image"}, "target": {"dataset": "label"}}
    data |= {"patches": {"size": [4, 5], "per_sample": 11, "foreground": {"field": "target"}}, "memory": "30kB"}
    return data, [{"conv2d": {"channels": 2, "kernel": 1}}], {"loss": "cross_entropy"}


def weighted(folder):
    random = np.random.default_rng(0)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=random.normal(size=(90, 30)), chunks=(3, 30), **GZIP)
        file["y"], file["w"] = np.arange(90) % 3, random.random(90) ** 4
    data = {"train": "a.h5", "input": {"dataset": "x"}, "target": {"dataset": "y"}, "sampling": {"weights": "w"}}
    return data | {"memory": "16kB"}, [{"linear": {"units": 3}}], {"loss": "cross_entropy"}


def padded(folder):
    random = np.random.default_rng(0)
    with h5py.File(folder / "a.h5", "w") as file:
        for event in range(40):
            tracks = random.normal(size=(event % 6, 3))
            file[f"{event}/x"], file[f"{event}/y"] = tracks, tracks[:, :1] ** 2
    fields = {name: {"dataset": name, "pad_to": 5} for name in "xy"}
    losses = [{"type": "mse", "target": "y"}, {"type": "mse", "target": "y", "sample_weight": "x_mask", "name": "real"}]
    model = [{"linear": {"units": 1, "from": "x"}}]
    return {"train": "a.h5", "samples": "groups", "fields": fields}, model, {"losses": losses}


def job_of(tutti, kind):
    data, model, loss = kind(tutti.folder)
    return loss | {
        "data": data | {"validation": {"fraction": 0.2}, "batch_size": 8},
        "model": model,
        "precision": "fp64",
        "optimizer": {"type": "sgd", "lr": 0.02, "momentum": 0.9},
        "train": {"epochs": 3},
        "checkpoint": {"every": 5, "keep": 99},
    }


@pytest.mark.parametrize("kind", [windows, patches, weighted, padded])
def test_one_to_three_ranks_agree_and_a_resumed_run_has_the_same_bits(tutti, kind):
    config = job_of(tutti, kind)
    runs = [
        tutti.train(config | {"output": "out" if ranks == 2 else f"on-{ranks}"}, ranks=ranks) for ranks in (1, 2, 3)
    ]
    weights, losses = runs[1].weights, runs[1].column("loss", "validation")
    assert kind is padded or runs[1].event("end")["chunks_decoded"] > 0, "it is streamed"
    for run in runs[::2]:
        assert_close(run.weights, weights, 1e-11)
        assert run.column("loss", "validation") == pytest.approx(losses, rel=1e-10)
    assert evaluate(tutti, "out")["loss"] == pytest.approx(losses[-1], rel=1e-9)
    for iteration, flags in ((10, []), (5, ["--set=data.memory=1GiB"])):
        go_back_to(tutti, iteration)
        resumed = Run(tutti.attempt(config, *flags, ranks=2).assert_done(), tutti.folder / "out")
        assert f"resuming after iteration {iteration}" in resumed.result.text
        assert_same_bits(resumed.weights, weights)


def test_validation_scores_each_pixel_of_a_tiled_sample_once(tutti):
    config = job_of(tutti, patches)
    config["data"] |= {"train": "scan-[0-2].h5", "validation": "scan-[34].h5"}
    run = tutti.train(config)
    losses = []
    for index in (3, 4):
        with h5py.File(tutti.folder / f"scan-{index}.h5") as file:
            logits = (
                run.weights["0.weight"][..., 0, 0] @ file["image"][()].reshape(2, -1) + run.weights["0.bias"][:, None]
            )
            losses += [*np.logaddexp(*logits) - np.choose(file["label"][()].ravel(), logits)]
    assert run.column("loss", "validation")[-1] == pytest.approx(np.mean(losses), rel=1e-10)


def decoded(tutti, data, outputs, ranks=1):
    model = ["flatten", {"linear": {"units": outputs}}]
    config = {"data": data | {"train": "a.h5", "prefetch": 1}, "model": model, "loss": "mse", "train": {"epochs": 2}}
    run = tutti.train(config | {"optimizer": {"type": "sgd", "lr": 0.001}}, ranks=ranks)
    return sum(run.event("end", rank)["chunks_decoded"] for rank in range(ranks)) / 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_shuffled_windows_of_ten_times_the_memory_decode_each_chunk_about_once(tutti, ranks):
    chunks = 600
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.create_dataset("u", data=np.zeros((8 * chunks, 1024), "f4"), chunks=(8, 1024), **GZIP)
    fields = {
        "input": {"dataset": "u", "steps": [-3, -2, -1, 0]},
        "target": {"dataset": "u", "steps": 2, "select": ":2"},
    }
    assert (
        chunks
        <= decoded(tutti, fields | {"batch_size": 16, "memory": f"{chunks * 8 * 4096 // 10}B"}, 2, ranks)
        <= 1.5 * chunks
    )


def test_long_windows_over_a_tiny_chunk_for_each_step_decode_each_once(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.create_dataset("u", data=np.zeros((6000, 8), "f4"), chunks=(1, 8), **GZIP)
    fields = {"input": {"dataset": "u", "steps": {"from": -47, "below": 1}}, "target": {"dataset": "u", "steps": 1}}
    assert decoded(tutti, fields | {"batch_size": 16, "memory": "4MB"}, 8) <= 6000


def test_a_patch_decodes_only_the_chunks_that_it_touches(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.create_dataset("image", data=np.zeros((20, 64, 64, 64), "u1"), chunks=(1, 16, 16, 16), **GZIP)
        file["y"] = np.zeros(20)
    data = {"input": {"dataset": "image"}, "target": {"dataset": "y"}, "patches": {"size": [4, 4, 4]}}
    assert 20 <= decoded(tutti, data | {"batch_size": 2, "memory": "500kB"}, 1) <= 20 * 3
