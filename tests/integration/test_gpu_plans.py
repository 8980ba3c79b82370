"""What needs NVIDIA's libraries but no GPU: the real cuDNN plans for a GPU that is only described, NVRTC compiles what
cuDNN and Tutti generate, and cuobjdump shows what became of Tutti's kernels."""

import functools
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
CAPTURE = """
import torch, torch.nn.functional as F, tutti
from published_models import UNet3d

class Biased(torch.nn.Linear):
    def forward(self, x):
        q, k, v = super().forward(x[..., None]).unflatten(2, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, -(x[:, None, None] - x[:, None, :, None]).abs()).mean(3)

def capture(name, model, x, y):
    loss = lambda model, batch: F.cross_entropy(model(batch["x"]), batch["y"])
    tutti.capture(model, name, example={"x": torch.randn(x), "y": torch.randint(2, y)}, inputs=["x"], loss=loss)

capture("unet-3d", UNet3d([16, 32], 3), (2, 1, 8, 8, 8), (2, 8, 8, 8))
capture("biased", Biased(1, 192), (2, 50), (2, 50))
"""
MASKED = [
    {"embedding": {"rows": 100, "width": 256, "padding_id": 0, "mask": True}},
    {"attention": {"heads": 4}},
    {"linear": {"units": 100}},
]
# The run file, layers or None for a captured model; the shapes of its data; and its distinct problems for cuDNN.
MODELS = {
    "resnet50": ("resnet50", (128, 3, 224, 224), (128,), 68),
    "gpt2": ("gpt2-124m", (8, 1024), (8, 1024), 2),
    "unet-3d": (None, (512, 1, 8, 8, 8), (512, 8, 8, 8), 20),
    "biased": (None, (8, 50), (8, 50), 2),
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


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    @functools.cache
    def folder():
        python = shutil.which(os.environ.get("TUTTI_TORCH_PYTHON") or ROOT / "build-torch/bin/python")
        if not python:
            pytest.skip("tests/fetch-torch.sh has not installed PyTorch")
        path = tmp_path_factory.mktemp("captured")
        env = os.environ | {"TUTTI": str(PROGRAM), "PYTHONPATH": f"{ROOT}/trainer/python:{ROOT}/tests/bench"}
        subprocess.run([os.path.abspath(python), "-c", CAPTURE], cwd=path, env=env, check=True, timeout=300)
        return path

    return lambda name: str(folder() / name)


@pytest.fixture
def plan(tmp_path, captured):
    """Gives cuDNN's refusals, and leaves the generated kernels' code in tmp_path."""
    cache = (PROGRAM.parent / "CMakeCache.txt").read_text()
    driver = Path(re.search(r"^CUDA_CUDART:FILEPATH=(.*)$", cache, re.MULTILINE)[1]).parent / "stubs/libcuda.so"
    if not driver.exists():
        pytest.skip("the CUDA toolkit has no stub of the driver")
    (tmp_path / "libcuda.so.1").symlink_to(driver)
    env = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def run(name, architecture, *settings):
        model, inputs, targets, problems = MODELS[name]
        if isinstance(model, str):
            model = yaml.safe_load((ROOT / "configs" / f"{model}.yaml").read_text())["model"]
        with h5py.File(tmp_path / "train.h5", "w") as file:
            file.create_dataset("x", inputs, "u1", fillvalue=1)
            file.create_dataset("y", targets, "u1", fillvalue=1)
        data = {"train": "train.h5", "fields": {"x": {"dataset": "x"}, "y": {"dataset": "y"}}, "batch_size": inputs[0]}
        job = {"data": data, "optimizer": {"type": "sgd", "lr": 0.1}, "train": {"epochs": 1}}
        if model:
            job |= {"model": model, "loss": "cross_entropy"}
            data |= zip(("input", "target"), data.pop("fields").values(), strict=True)
        (tmp_path / "job.yaml").write_text(json.dumps({"model": {"file": model or captured(name)}} | job))
        words = [PLANNER, str(architecture), json.dumps(describe(architecture)), "job.yaml", *settings]
        result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        lines = [line for line in result.stdout.splitlines() if not line.endswith(".cubin")]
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
        ("unet-3d", 75, "precision=fp16"),
        ("biased", 90, "precision=bf16"),
        ("biased", 80, "precision=fp16"),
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


def cuobjdump(*words):
    tools = os.pathsep.join([*(f"{folder}/nvidia/cu13/bin" for folder in sys.path), os.environ["PATH"]])
    if not shutil.which("cuobjdump", path=tools):
        pytest.skip("cuobjdump is not installed")
    return subprocess.run(["cuobjdump", *words], env={"PATH": tools}, capture_output=True, text=True, check=True).stdout


def test_generated_kernels_load_16_bytes_at_once_spill_nothing_and_are_cached(plan, tmp_path):
    plan("unet-3d", 90, "precision=bf16")
    code = {file: file.read_bytes() for file in tmp_path.glob("*.cubin")}
    assert [file for file in code if "STACK:0 " not in cuobjdump("--dump-resource-usage", file)] == []
    wide = list(tmp_path.glob("wide-*.cubin"))
    assert len(wide) > 4
    assert [file for file in wide if not re.search(r"LDG\S*\.128", cuobjdump("--dump-sass", file))] == []

    damaged, *others = cached = list((tmp_path / "cache/tutti/kernels").iterdir())
    assert len(cached) == len(code)
    whole, written = damaged.read_bytes(), [file.stat().st_ino for file in others]
    damaged.write_bytes(whole[:100] + bytes(100) + whole[200:])
    plan("unet-3d", 90, "precision=bf16")
    assert {file: file.read_bytes() for file in code} == code
    assert (damaged.read_bytes(), [file.stat().st_ino for file in others]) == (whole, written)


def test_hot_kernels_load_16_bytes_at_once_and_spill_nothing():
    stacks = dict(re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", cuobjdump("--dump-resource-usage", MODULE)))
    # In a mangled name, Li1E is a pack of one value.
    hot = {
        kernel: [name for name in stacks if re.search(rf"\d{kernel}I(f|\w*?8BFloat16)", name) and "Li1E" not in name]
        for kernel in HOT_KERNELS
    }
    assert [kernel for kernel, names in hot.items() if not names] == []
    names = [name for names in hot.values() for name in names]
    assert [name for name in names if stacks[name] != "0"] == []
    listing = cuobjdump("--dump-sass", "--function", ",".join(names), MODULE)
    code = dict(re.findall(r"Function : (\S+)(.*?)\n\s*\.{10}", listing, re.DOTALL))
    assert [name for name in names if not re.search(r"LDG\S*\.128", code[name])] == []
