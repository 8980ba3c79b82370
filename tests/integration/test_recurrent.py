"""lstm, gru and last_step as layers: parameters, padding, ranks, the GPU's libraries and bad input."""

import numpy as np
import pytest

from jobs import CLASSES, FEATURES, classified, job
from test_gpu import assert_same_training, stand_in
from weights import assert_close, shapes

STEPS = 6
GATES = {"lstm": 4, "gru": 3}
HEAD = {"linear": {"units": CLASSES}}
BOTH_CELLS = [
    "mask_padding",
    {"lstm": {"units": 7, "bidirectional": True}},
    {"gru": {"units": 5, "bidirectional": True}},
    {"last_step": {"bidirectional": True}},
    HEAD,
]


def uneven_sequences(rows=19):
    """Zeros follow each sample's real steps, of which the first sample has none."""
    features, labels = classified(rows, (STEPS, FEATURES))
    lengths = np.arange(rows) % (STEPS + 1)
    features[np.arange(STEPS) >= lengths[:, None]] = 0
    return features, labels, lengths


@pytest.mark.parametrize("kind", GATES)
def test_parameters_are_named_shaped_and_drawn_as_in_pytorch(tutti, kind):
    tutti.write_data(*classified(8, (STEPS, FEATURES)))
    model = [{kind: {"units": 64, "bidirectional": True}}, {kind: {"units": 3, "bias": False}}, "last_step"]
    tensors = tutti.train(job(model=model, optimizer={"type": "sgd", "lr": 0})).weights
    rows = GATES[kind] * 64
    parts = {"weight_ih": (rows, FEATURES), "weight_hh": (rows, 64), "bias_ih": (rows,), "bias_hh": (rows,)}
    first = {f"0.{part}_l0{suffix}": shape for part, shape in parts.items() for suffix in ("", "_reverse")}
    second = {"1.weight_ih_l0": (GATES[kind] * 3, 128), "1.weight_hh_l0": (GATES[kind] * 3, 3)}
    assert shapes(tensors) == first | second
    for name in first:
        assert 0.9 < 8 * abs(tensors[name]).max() <= 1.000001, name
    assert len({tensors[name].tobytes() for name in first}) == len(first)


def test_padding_changes_nothing_wherever_it_lies(tutti):
    features, labels, lengths = uneven_sequences()
    config = job({"validation": "train.h5"}, model=BOTH_CELLS, precision="fp64")
    tutti.write_data(features, labels)
    trailing = tutti.train(config)
    longer = np.concatenate([features, np.zeros_like(features)], axis=1)
    leading = [np.roll(row, -length, axis=0) for row, length in zip(longer, lengths, strict=True)]
    tutti.write_data(np.array(leading), labels)
    assert_same_training(tutti.train(config), trailing, 1e-12)


def test_short_and_empty_shares_give_the_same_weights(tutti):
    tutti.write_data(*uneven_sequences(17)[:2])
    config = job(model=BOTH_CELLS, precision="fp64")
    assert_close(tutti.train(config, ranks=3).weights, tutti.train(config).weights, 1e-12)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp64", 1e-12), ("fp32", 1e-3), ("bf16", 1e-2)])
def test_the_cuda_module_trains_them_as_the_cpu_does(tutti, precision, tolerance):
    tutti.write_data(*uneven_sequences()[:2])
    config = job({"validation": "train.h5"}, model=BOTH_CELLS, precision=precision)
    assert_same_training(tutti.train(config | {"device": "cuda"}, env=stand_in()), tutti.train(config), tolerance)


@pytest.mark.parametrize(
    ("model", "facts"),
    [
        (["flatten", {"lstm": {"units": 3}}], ["layer 1 (lstm)", "[steps, features]", "[30]"]),
        (["last_step", "last_step"], ["layer 1 (last_step)", "[steps, features]"]),
        ([{"last_step": {"bidirectional": True}}], ["layer 0 (last_step)", "5 features", "bidirectional"]),
        ([{"gru": {"units": 0}}], ["units", "0"]),
        ([{"lstm": {"units": 500_000_000}}], ["layer 0 (lstm)", "memory"]),
    ],
)
def test_bad_layers_are_named(tutti, model, facts):
    tutti.write_data(*classified(8, (STEPS, FEATURES)))
    tutti.attempt(job(model=model)).assert_error(*facts)
