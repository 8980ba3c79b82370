"""`precision: bf16` on the CPU, where only the factors of large products are rounded."""

from pathlib import Path

import numpy as np
import pytest

from jobs import WIDE_MLP, classified, job
from weights import assert_close, assert_same_bits

NO_UNITS = {"TUTTI_BF16_UNITS": "none"}
NOTE = "no bf16 units to use"
needs_avx512 = pytest.mark.skipif(
    "avx512bw" not in Path("/proc/cpuinfo").read_text(), reason="oneDNN has bf16 kernels only with AVX-512"
)


@pytest.fixture(params=["amx", "avx512"])
def units(request):
    return {"TUTTI_BF16_UNITS": request.param}


@pytest.fixture
def config(tutti):
    tutti.write_data(*classified(rows=1024))
    return job({"batch_size": 512}, model=WIDE_MLP, optimizer={"type": "sgd", "lr": 0.05})


def test_without_units_it_is_fp32_and_says_so(tutti, config):
    run = tutti.train(config | {"precision": "bf16"}, env=NO_UNITS)
    assert NOTE in run.result.stdout
    assert_same_bits(run.weights, tutti.train(config).weights)


@needs_avx512
def test_with_units_it_stays_close_to_fp32_and_resumes_to_the_same_bits(tutti, config, units):
    full = tutti.train(config, env=units)
    assert_same_bits(full.weights, tutti.train(config, env=NO_UNITS).weights)
    config |= {"precision": "bf16"}
    mixed = tutti.train(config, ranks=2, env=units)
    assert NOTE not in mixed.result.stdout
    assert mixed.event("start")["bf16_units"] == units["TUTTI_BF16_UNITS"]
    assert_close(mixed.weights, full.weights, 2e-3)
    assert np.abs(mixed.weights["2.weight"] - full.weights["2.weight"]).max() > 1e-6
    assert tutti.attempt(config, "--set=train.time_limit=0.001s", ranks=2, env=units).status == 75
    assert_same_bits(tutti.train(config | {"output": "out"}, ranks=2, env=units).weights, mixed.weights)


@needs_avx512
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize(("batch", "threads"), [(32, 1), (6, 2)], ids=["whole", "threads split the units"])
def test_the_steps_of_a_recurrent_layer_are_rounded_too(tutti, cell, batch, threads):
    random = np.random.default_rng(0)
    tutti.write_data(random.normal(size=(96, 9, 5)).astype("f4"), random.integers(3, size=(96, 9)))
    model = [{cell: {"units": 131, "bidirectional": True}}, {"linear": {"units": 3}}]
    config = job({"batch_size": batch}, model=model, optimizer={"type": "sgd", "lr": 0.5}, train={"iterations": 3})
    env = {"TUTTI_BF16_UNITS": "avx512", "OMP_NUM_THREADS": str(threads)}
    full, mixed = (tutti.train(config | {"precision": name}, env=env).weights for name in ("fp32", "bf16"))
    assert_close(mixed, full, 5e-4)
    # In so narrow a last layer, only the recurrence's own output can differ.
    first = tutti.train(config | {"precision": "bf16", "train": {"iterations": 1}}, env=env).weights
    exact = tutti.train(config | {"train": {"iterations": 1}}, env=env).weights
    assert np.abs(first["1.weight"] - exact["1.weight"]).max() > 1e-7


@needs_avx512
def test_the_selftest_checks_the_units(tutti, units):
    rows = [line.split() for line in tutti("selftest", "--device", "cpu", env=units).assert_done().stdout.splitlines()]
    errors = {row[0]: float(row[2]) for row in rows if row[1:2] == ["bf16"] and row[0].startswith(("linear", "conv"))}
    assert len(errors) == 6
    assert min(errors.values()) > 1e-3  # so the factors were rounded


@needs_avx512
def test_unknown_units_are_refused(tutti, config):
    tutti.attempt(config, env={"TUTTI_BF16_UNITS": "tpu"}).assert_error("TUTTI_BF16_UNITS", "amx")
