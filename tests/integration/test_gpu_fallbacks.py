"""Where cuDNN declines an op, Tutti's slower kernel runs, and the user is told why, once."""

import re

import pytest

from harness import stand_in
from jobs import CLASSES, classified, job

HEAD = ["flatten", {"linear": {"units": CLASSES}}]


def slow_ops(run, reason):
    return sorted(re.findall(rf"warning: layer \d.*cuDNN cannot run this (\w+).*{reason}", run.result.stderr))


@pytest.mark.parametrize(("engines", "expected"), [("3", []), ("0", ["convolution", "convolution_weight_gradient"])])
def test_a_convolution_that_cudnn_declines_is_named_once(tutti, engines, expected):
    tutti.write_data(*classified(8, (2, 3, 3, 3)))
    config = job({"validation": "train.h5"}, model=[{"conv3d": {"channels": 2, "kernel": 2}}, *HEAD])
    run = tutti.train(config, ranks=2, env=stand_in(2) | {"TUTTI_STAND_IN_ENGINES": engines})
    assert slow_ops(run, "has no engine" if expected else "") == expected


@pytest.mark.parametrize(
    ("precision", "engines", "reason"),
    [("bf16", "3", ""), ("bf16", "0", "has no engine"), ("fp32", "3", "bf16 or fp16")],
)
def test_attention_without_tensor_cores_is_named_once(tutti, precision, engines, reason):
    tutti.write_data(*classified(2, (32, 8)))
    model = [{"attention": {"heads": 1}}, {"attention": {"heads": 1, "causal": True}}, *HEAD]
    config = job({"batch_size": 2}, model=model, precision=precision)
    run = tutti.train(config, env=stand_in() | {"TUTTI_STAND_IN_ENGINES": engines})
    assert slow_ops(run, reason) == (["attention", "attention_gradient"] if reason else [])
