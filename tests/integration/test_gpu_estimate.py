"""`tutti summary --gpu`."""

import re

import numpy as np
import pytest

from harness import stand_in
from jobs import job

WIDTH = 8192


def summary(tutti, *flags):
    tutti.write_data(np.zeros((WIDTH, 8), "u1"), np.zeros(WIDTH, "u1"))
    model = [{"linear": {"units": WIDTH, "bias": False}}] * 2
    tutti.write_job(job({"batch_size": WIDTH}, model=model))
    return tutti("summary", "job.yaml", *flags)


@pytest.mark.parametrize(
    ("flags", "teraflops"),
    [("--gpu H100 --set precision=bf16", 989), ("--gpu a100 --set gpu.tf32=true", 156), ("--gpu t4", 8.1)],
)
def test_a_large_product_is_estimated_from_the_gpus_rate(tutti, flags, teraflops):
    text = summary(tutti, *flags.split()).assert_done().stdout
    rows = {
        row[0]: [float(cell) for cell in row[1:]] for row in re.findall(r"(?m)^(\S+)" + r" +([\d.]+)" * 4 + "$", text)
    }
    launches, gigaflops, _, milliseconds = rows["linear_input_gradient"]
    assert (launches, gigaflops) == (1, round(2 * WIDTH**3 / 1e9, 1))
    assert milliseconds == pytest.approx(gigaflops / (0.65 * teraflops), rel=0.01)
    total = float(re.search(r"Estimated step.* ([\d.]+) ms", text)[1])
    assert total == pytest.approx(sum(row[-1] for row in rows.values()), abs=0.02)


@pytest.mark.parametrize(("settings", "named"), [({}, True), ({"gpu": {"tf32": True}}, False)])
def test_a_run_in_fp32_is_told_what_tf32_would_gain(tutti, settings, named):
    tutti.write_data(np.zeros((512, 512), "u1"), np.zeros(512, "u1"))
    config = job({"batch_size": 512}, model=[{"linear": {"units": 512}}], train={"iterations": 1}, **settings)
    stdout = tutti.train(config, env=stand_in()).result.stdout
    assert bool(re.search(r"gpu.tf32=true.* [1-7]\.\d times as fast by estimate", stdout)) == named


def test_an_unknown_gpu_or_a_precision_that_it_lacks_is_refused(tutti):
    summary(tutti, "--gpu", "h1000").assert_error("h1000", "h100")
    summary(tutti, "--gpu", "v100", "--set", "precision=bf16").assert_error("v100", "bf16", "fp16")
