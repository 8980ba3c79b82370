"""`precision: bf16` on the CPU, where only the factors of large products are rounded."""

from pathlib import Path

import numpy as np
import pytest

from jobs import WIDE_MLP, classified, job
from weights import assert_close, assert_same_bits

UNITS, NO_UNITS = {"TUTTI_BF16_UNITS": "amx"}, {"TUTTI_BF16_UNITS": "none"}
NOTE = "no bf16 units to use"
needs_avx512 = pytest.mark.skipif(
    "avx512bw" not in Path("/proc/cpuinfo").read_text(), reason="oneDNN has bf16 kernels only with AVX-512"
)


@pytest.fixture
def config(tutti):
    tutti.write_data(*classified(rows=1024))
    return job({"batch_size": 512}, model=WIDE_MLP, optimizer={"type": "sgd", "lr": 0.05})


def test_without_units_it_is_fp32_and_says_so(tutti, config):
    run = tutti.train(config | {"precision": "bf16"}, env=NO_UNITS)
    assert NOTE in run.result.stdout
    assert_same_bits(run.weights, tutti.train(config).weights)


@needs_avx512
def test_with_units_it_stays_close_to_fp32_and_resumes_to_the_same_bits(tutti, config):
    full = tutti.train(config, env=UNITS)
    assert_same_bits(full.weights, tutti.train(config, env=NO_UNITS).weights)
    config |= {"precision": "bf16"}
    mixed = tutti.train(config, ranks=2, env=UNITS)
    assert NOTE not in mixed.result.stdout
    assert mixed.event("start")["bf16_units"] == "amx"
    assert_close(mixed.weights, full.weights, 2e-3)
    assert np.abs(mixed.weights["2.weight"] - full.weights["2.weight"]).max() > 1e-6
    assert tutti.attempt(config, "--set=train.time_limit=0.001s", ranks=2, env=UNITS).status == 75
    assert_same_bits(tutti.train(config | {"output": "out"}, ranks=2, env=UNITS).weights, mixed.weights)


@needs_avx512
def test_the_selftest_checks_the_units(tutti):
    rows = [line.split() for line in tutti("selftest", "--device", "cpu", env=UNITS).assert_done().stdout.splitlines()]
    errors = {row[0]: float(row[2]) for row in rows if row[1:2] == ["bf16"] and row[0].startswith(("linear", "conv"))}
    assert len(errors) == 6
    assert min(errors.values()) > 1e-3  # so the factors were rounded


@needs_avx512
def test_unknown_units_are_refused(tutti, config):
    tutti.attempt(config, env={"TUTTI_BF16_UNITS": "tpu"}).assert_error("TUTTI_BF16_UNITS", "amx")
