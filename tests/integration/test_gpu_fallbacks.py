"""Where cuDNN declines an op, Tutti's slower kernel runs, and the user is told."""

import re

import pytest

from harness import stand_in
from jobs import CLASSES, classified, job

HEAD = ["flatten", {"linear": {"units": CLASSES}}]


def slow_ops(run):
    return sorted(re.findall(r"warning: layer 0\b.*cuDNN cannot run this (\w+)", run.result.stderr))


@pytest.mark.parametrize(("groups", "expected"), [(1, []), (2, ["convolution", "convolution_weight_gradient"])])
def test_a_convolution_that_cudnn_declines_is_named_once(tutti, groups, expected):
    tutti.write_data(*classified(8, (2, 3, 3, 3)))
    config = job({"validation": "train.h5"}, model=[{"conv3d": {"channels": 2, "kernel": 2, "groups": groups}}, *HEAD])
    assert slow_ops(tutti.train(config, ranks=2, env=stand_in(2))) == expected


@pytest.mark.parametrize(("engines", "expected"), [("4", []), ("0", ["attention", "attention_gradient"])])
def test_attention_that_cudnn_declines_is_named(tutti, engines, expected):
    tutti.write_data(*classified(2, (64, 8)))
    config = job({"batch_size": 2}, model=[{"attention": {"heads": 1}}, *HEAD], precision="bf16")
    assert slow_ops(tutti.train(config, env=stand_in() | {"TUTTI_STAND_IN_ENGINES": engines})) == expected
