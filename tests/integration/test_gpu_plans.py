"""What needs NVIDIA's libraries but no GPU: the real cuDNN plans for a GPU that is only described, and compiles what it
generates; and cuobjdump shows what nvcc made of Tutti's own kernels."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import yaml

from harness import PROGRAM, ROOT

PLANNER = PROGRAM.parent / "tests" / "plan_for_gpu"
MODULE = PROGRAM.parent / "libtutti_cuda.so"

pytestmark = pytest.mark.skipif(not PLANNER.exists(), reason="built without the CUDA toolkit, or without the tests")

# cuDNN loads a kernel as soon as NVRTC has compiled it, and the driver's stub answers that it is one.
COMPILED = "cuLibraryLoadData returned error  (34)"
# Architecture: multiprocessors, KiB of shared memory for a block, MiB of L2 cache.
GPUS = {75: (40, 64, 4), 80: (108, 163, 40), 89: (142, 99, 96), 90: (132, 227, 50), 100: (148, 227, 126)}
UNET_3D = [
    {"conv3d": {"channels": 32, "kernel": 3, "padding": 1}},
    {"conv3d": {"channels": 64, "kernel": 3, "stride": 2, "padding": 1}},
    {"conv_transpose3d": {"channels": 32, "kernel": 2, "stride": 2}},
    {"conv3d": {"channels": 3, "kernel": 1}},
]
MASKED = [
    {"embedding": {"rows": 100, "width": 256, "padding_id": 0, "mask": True}},
    {"attention": {"heads": 4}},
    {"linear": {"units": 100}},
]
# The run file, the shapes of its data, and its distinct problems.
MODELS = {
    "resnet50": ("resnet50", (128, 3, 224, 224), (128,), 68),
    "gpt2": ("gpt2-124m", (8, 1024), (8, 1024), 2),
    "unet-3d": (UNET_3D, (2, 1, 64, 64, 64), (2, 64, 64, 64), 11),
    "masked": (MASKED, (8, 200), (8, 200), 2),
}


def describe(architecture):
    multiprocessors, shared_kib, cache_mib = GPUS[architecture]
    return {
        "deviceName": f"sm_{architecture}",
        "deviceVer": 10 * architecture,
        "driverVer": 13000,
        "cudaDeviceId": 0,
        "pciDeviceId": 0,
        "isTccDriver": 0,
        "supportCoopLaunch": 1,
        "multiProcessorCount": multiprocessors,
        "warpSize": 32,
        "maxGridSize": [2**31 - 1, 65535, 65535],
        "maxBlockSize": [1024, 1024, 64],
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerSM": 2048,
        "maxCtasPerSM": 32,
        "regsPerBlock": 65536,
        "maxRegistersPerSM": 65536,
        "maxSharedMemoryPerBlock": 48 << 10,
        "maxSharedMemoryPerBlockOptin": shared_kib << 10,
        "reservedSharedMemoryPerBlock": 1 << 10,
        "l2CacheSize": cache_mib << 20,
        "totalGlobalMem": 40 << 30,
        "smClockRateKHz": 1_700_000,
        "memClockRateKHz": 2_000_000,
    }


@pytest.fixture
def plan(tmp_path):
    cache = (PROGRAM.parent / "CMakeCache.txt").read_text()
    driver = Path(re.search(r"^CUDA_CUDART:FILEPATH=(.*)$", cache, re.MULTILINE)[1]).parent / "stubs/libcuda.so"
    if not driver.exists():
        pytest.skip("the CUDA toolkit has no stub of the driver")
    (tmp_path / "libcuda.so.1").symlink_to(driver)
    env = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}

    def run(name, architecture, *settings):
        model, inputs, targets, problems = MODELS[name]
        if isinstance(model, str):
            model = yaml.safe_load((ROOT / "configs" / f"{model}.yaml").read_text())["model"]
        with h5py.File(tmp_path / "train.h5", "w") as file:
            file.create_dataset("x", inputs, "u1", fillvalue=1)
            file.create_dataset("y", targets, "u1", fillvalue=1)
        data = {"train": "train.h5", "input": {"dataset": "x"}, "target": {"dataset": "y"}, "batch_size": inputs[0]}
        job = {"data": data, "model": model, "loss": "cross_entropy", "optimizer": {"type": "sgd", "lr": 0.1}}
        (tmp_path / "job.yaml").write_text(json.dumps(job | {"train": {"epochs": 1}}))
        words = [PLANNER, str(architecture), json.dumps(describe(architecture)), "job.yaml", *settings]
        result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        lines = result.stdout.splitlines()
        assert len(lines) == problems
        return [line for line in lines if not line.endswith(": planned") and COMPILED not in line]

    return run


@pytest.mark.parametrize("architecture", [80, 89, 90, 100])
@pytest.mark.parametrize("name", ["resnet50", "gpt2", "unet-3d"])
def test_cudnn_plans_every_graph_in_bf16(plan, name, architecture):
    assert plan(name, architecture, "precision=bf16") == []


@pytest.mark.parametrize(
    ("name", "architecture", "settings"),
    [
        ("resnet50", 75, "precision=fp16"),
        ("resnet50", 90, "precision=fp32"),
        ("resnet50", 90, "precision=fp32 gpu.tf32=true"),
        ("unet-3d", 90, "precision=fp64"),
        ("masked", 90, "precision=fp16"),
        ("masked", 80, "precision=bf16"),
        ("gpt2", 90, "precision=bf16 gpu.deterministic=true"),
    ],
)
def test_cudnn_plans_the_other_settings(plan, name, architecture, settings):
    assert plan(name, architecture, *settings.split()) == []


def test_a_refusal_comes_with_cudnns_reason(plan):
    refusals = plan("masked", 90, "precision=bf16", "model.1.attention.heads=64")
    assert len(refusals) == 2
    assert all("multiple of 8" in line for line in refusals)


HOT_KERNELS = (
    *("measure", "normalise", "measure_gradient", "propagate", "normalize_rows", "input_gradient"),
    *("parameter_gradients", "sum_columns", "score_classes", "activate", "apply_slope", "add_terms", "apply_rule"),
)


def test_hot_kernels_load_16_bytes_at_once_and_spill_nothing():
    tools = os.pathsep.join([*(f"{folder}/nvidia/cu13/bin" for folder in sys.path), os.environ["PATH"]])
    if not shutil.which("cuobjdump", path=tools):
        pytest.skip("cuobjdump is not installed")

    def dump(*options):
        words = ["cuobjdump", *options, MODULE]
        return subprocess.run(words, env={"PATH": tools}, capture_output=True, text=True, check=True).stdout

    stacks = dict(re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", dump("--dump-resource-usage")))
    # In a mangled name, Li1E is a pack of one value.
    hot = {
        kernel: [name for name in stacks if re.search(rf"\d{kernel}I(f|\w*?8BFloat16)", name) and "Li1E" not in name]
        for kernel in HOT_KERNELS
    }
    assert [kernel for kernel, names in hot.items() if not names] == []
    names = [name for names in hot.values() for name in names]
    assert [name for name in names if stacks[name] != "0"] == []
    listing = dump("--dump-sass", "--function", ",".join(names))
    code = dict(re.findall(r"Function : (\S+)(.*?)\n\s*\.{10}", listing, re.DOTALL))
    assert [name for name in names if not re.search(r"LDG\S*\.128", code[name])] == []
