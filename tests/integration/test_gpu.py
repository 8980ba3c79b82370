"""The CUDA module: on a real GPU where there is one, and on the host over stand-ins for NVIDIA's libraries."""

import os
import re

import numpy as np
import pytest

from harness import PROGRAM, stand_in
from jobs import CONVNET, IMAGE, WIDE_MLP, classified, job

MODULE = PROGRAM.parent / "libtutti_cuda.so"
NORMED = [CONVNET[0], "batch_norm", "relu", {"max_pool2d": {"kernel": 2}}, *CONVNET[2:4], *CONVNET[6:]]

needs_module = pytest.mark.skipif(not MODULE.exists(), reason="built without the CUDA toolkit")


@pytest.fixture
def real_gpu(tutti):
    env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    if "GPU 0:" not in tutti("devices", env=env).stdout:
        pytest.skip("no usable GPU")
    return env


def image_job(tutti, **sections):
    pixels, labels = classified(19, IMAGE)
    tutti.write_data(np.clip(128 + 50 * pixels, 0, 255).astype("u1"), labels)
    data = {"validation": "train.h5", "input": {"dataset": "features", "mean": [120, 128, 136], "std": 50}}
    return job(data, **({"model": NORMED, "optimizer": {"type": "sgd", "lr": 0.02, "momentum": 0.9}} | sections))


def assert_same_training(run, expected, tolerance):
    for name, values in expected.weights.items():
        np.testing.assert_allclose(run.weights[name], values, rtol=0, atol=tolerance, err_msg=name)
    for field, kind in (("score", "iteration"), ("loss", "validation")):
        np.testing.assert_allclose(run.column(field, kind), expected.column(field, kind), rtol=0, atol=10 * tolerance)


def test_the_program_does_not_link_nvidias_libraries(tutti):
    loaded = tutti("--version", env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
    assert "libblis" in loaded
    assert re.findall(r"lib(?:cuda|cublas|cudnn|nccl)\S*", loaded) == []


@needs_module
def test_the_real_module_loads_and_says_why_it_has_no_gpu(tutti):
    text = tutti("devices").assert_done().stdout
    assert re.search(r"libraries: CUDA 1\d\.\d.*cuDNN \d+\.\d+.*NCCL \d+\.\d+", text), text
    assert re.search(r"unusable: .*(driver|CUDA_VISIBLE_DEVICES)", text), text


@pytest.mark.parametrize("ranks", [1, 2])
def test_cuda_without_a_gpu_is_an_error(tutti, ranks):
    tutti.attempt(image_job(tutti, device="cuda"), ranks=ranks).assert_error("cuda", "GPU")
    assert not (tutti.folder / "out").exists()


@pytest.mark.parametrize("content", [None, b"not a library"])
def test_auto_says_why_it_chose_the_cpu(tutti, content):
    if content:
        tutti.write("broken.so", content)
    run = tutti.train(image_job(tutti), env={"TUTTI_CUDA_MODULE": "broken.so"}, ranks=2)
    assert run.event("start")["backend"] == "cpu"
    assert len(re.findall(r"note: .*chose the CPU.*broken\.so", run.result.stdout)) == 1


def test_device_cpu_leaves_a_gpu_alone(tutti):
    assert tutti.train(image_job(tutti, device="cpu"), env=stand_in()).event("start")["backend"] == "cpu"


@pytest.mark.parametrize(
    ("ranks", "gpus", "collectives", "sections"),
    [
        (1, 1, "none", {}),
        (1, 1, "none", {"gpu": {"graphs": False, "deterministic": True}, "precision": "fp64"}),
        (2, 2, "nccl", {"gpu": {"bucket_size": "256B"}}),
        (2, 2, "nccl", {"sync": {"average": "parameters", "every": 4}}),
        (2, 2, "mpi", {"gpu": {"collectives": "mpi"}}),
        (3, 2, "mpi", {"sync": {"every": 3}}),
    ],
)
def test_the_module_on_the_host_trains_as_the_cpu_does(tutti, ranks, gpus, collectives, sections):
    config = image_job(tutti, **sections)
    run = tutti.train(config, ranks=ranks, env=stand_in(gpus))
    assert_same_training(run, tutti.train(config, ranks=ranks), 1e-5)
    starts = [run.event("start", rank) for rank in range(ranks)]
    assert [(start["backend"], start["collectives"]) for start in starts] == [("cuda", collectives)] * ranks
    assert [start["gpu_index"] for start in starts] == [rank % gpus for rank in range(ranks)]
    assert ("share a GPU" in run.result.stdout) == (ranks > gpus)
    for label in ("compute capability", "free memory", "cuDNN", "NCCL"):
        assert len(re.findall(rf"\[rank \d\] .*{label}: \d", run.result.stdout)) == ranks


def test_ranks_take_the_listed_gpus(tutti):
    run = tutti.train(image_job(tutti, gpu={"ids": [2, 0]}), ranks=2, env=stand_in(3))
    assert [run.event("start", rank)["gpu_index"] for rank in range(2)] == [2, 0]


@pytest.mark.parametrize(
    ("gpu", "facts"),
    [
        ({"ids": [0]}, "gpu.ids 2"),
        ({"ids": [0, 5]}, "gpu.ids 5"),
        ({"ids": [1, 1], "collectives": "nccl"}, "share NCCL"),
        ({"memory_limit": 10}, "memory_limit GiB"),
        ({"memory_limit": "-1GiB"}, "memory_limit"),
        ({"tf23": True}, "tf23 tf32"),
    ],
)
def test_gpu_settings_that_cannot_work_are_refused(tutti, gpu, facts):
    tutti.attempt(image_job(tutti, gpu=gpu), ranks=2, env=stand_in(2)).assert_error(*facts.split())


def test_a_plan_over_the_memory_limit_is_refused_with_the_largest_batch_that_fits(tutti):
    tutti.write_data(*classified(4000))
    config = job({"batch_size": 4000}, model=WIDE_MLP, gpu={"memory_limit": "1.5MiB"}, train={"iterations": 1})
    refusal = tutti.attempt(config, env=stand_in())
    refusal.assert_error("GPU memory", "gpu.memory_limit")
    largest = int(re.search(r"largest data.batch_size that fits is (\d+)", refusal.stderr)[1])
    tutti.attempt(config, f"--set=data.batch_size={largest + 1}", env=stand_in()).assert_error("GPU memory")
    assert tutti.train(config, f"--set=data.batch_size={largest}", env=stand_in()).column("samples") == [largest]


def test_divergence_ends_all_ranks_though_steps_are_in_flight(tutti):
    config = image_job(tutti, optimizer={"type": "sgd", "lr": 1e30}, train={"epochs": 4})
    tutti.attempt(config, ranks=2, env=stand_in(2)).assert_error("diverged", status=1)


def test_an_nccl_collective_that_never_ends_ends_the_job(tutti):
    env = stand_in(2) | {"TUTTI_STAND_IN_STALL_RANK": "1", "TUTTI_STAND_IN_STALL_AT": "4"}
    result = tutti.attempt(image_job(tutti, sync={"timeout": 2}), ranks=2, env=env)
    assert result.status == 1, result.text
    assert "sync.timeout" in result.stderr


def test_bf16_stays_close_to_fp32_and_keeps_fp32_weights(tutti):
    env = stand_in(2)
    config = image_job(tutti, model=CONVNET)
    run = tutti.train(config | {"precision": "bf16", "device": "cuda"}, ranks=2, env=env)
    full = tutti.train(config, ranks=2)
    assert_same_training(run, full, 2e-3)
    assert run.column("score") != full.column("score")
    assert all(values.dtype == np.float32 and (values.view("u4") & 0xFFFF).any() for values in run.weights.values())


def test_steps_too_small_for_bf16_still_add_up_over_ranks(tutti):
    tutti.write_data(np.ones((4, 1)), np.full(4, -20_000.0))
    config = job(
        {"batch_size": 4},
        model=[{"linear": {"units": 1, "bias": False}}],
        loss="mse",
        precision="bf16",
        device="cuda",
        optimizer={"type": "sgd", "lr": 1e-9},
        init=tutti.write_weights({"0.weight": np.ones((1, 1), "f4")}),
        train={"iterations": 10},
    )
    moved = 1 - tutti.train(config, ranks=2, env=stand_in(2)).weights["0.weight"].item()
    assert moved == pytest.approx(10 * 1e-9 * 40_000, rel=0.01)


def assert_clean_selftest(result, ranks):
    assert re.search(r"selftest: [1-9]\d+ passed, 0 failed", result.assert_done().stdout), result.text
    rows = {line.split()[0] for line in result.stdout.splitlines()}
    assert {"convolution", "linear", "batch_norm_gradient", "cast", "update", "training:"} <= rows
    assert {"map", "reduce", "matmul", "gather", "scatter", "cumulative_sum", "argsort", "random", "constant"} <= rows
    assert ("all_reduce" in rows) == (ranks > 1)


def test_selftest_on_the_cpu(tutti):
    assert_clean_selftest(tutti("selftest", "--device", "cpu"), 1)


def test_selftest_of_the_module_on_the_host(tutti, monkeypatch):
    monkeypatch.setattr("harness.TIMEOUT_SECONDS", 240)  # the first run compiles some 250 kernels
    assert_clean_selftest(tutti("selftest", "--device", "cuda", ranks=2, env=stand_in(2)), 2)


def test_selftest_without_a_gpu_is_an_error(tutti):
    tutti("selftest", "--device", "cuda").assert_error("cuda", "GPU")


@pytest.mark.parametrize("ranks", [1, 2])
def test_selftest_on_a_real_gpu(tutti, real_gpu, ranks):
    assert_clean_selftest(tutti("selftest", "--device", "cuda", ranks=ranks, env=real_gpu), ranks)


def test_deterministic_mode_repeats_its_bits_on_a_real_gpu(tutti, real_gpu):
    config = image_job(tutti, device="cuda", gpu={"deterministic": True})
    assert_same_training(tutti.train(config, env=real_gpu), tutti.train(config, env=real_gpu), 0)
