"""Frozen layers stay as they are, cost no gradients, and pass the gradient on to the layers before them."""

import re

import numpy as np
import pytest

import reference
from harness import mentions
from jobs import CLASSES, FEATURES, IMAGE, MLP, classified, job
from weights import assert_close, assert_same_bits

HEAD = {"linear": {"units": CLASSES, "name": "head"}}
ADAM = {"type": "adamw", "lr": 0.01, "eps": 0.001, "weight_decay": 0.1, "clip_norm": 0.5}
STEPS = 6


def part(tensors, frozen, *, inside=True):
    return {name: value for name, value in tensors.items() if name.startswith(frozen) == inside}


def initial_weights(tutti, config):
    return tutti.train(config | {"optimizer": {"type": "sgd", "lr": 0}, "train": {"iterations": 1}}).weights


def write_ids(tutti):
    tutti.write_data(np.random.default_rng(0).integers(CLASSES, size=(20, STEPS)), classified()[1])


@pytest.mark.parametrize(
    ("ranks", "sync"), [(1, {}), (2, {"every": 2}), (2, {"shared_memory": False}), (3, {"average": "parameters"})]
)
def test_training_matches_numpy(tutti, monkeypatch, ranks, sync):
    frozen = ("1", "2")

    def freezable(layer):
        def forward(tensors, name, options, x, training):
            y, backward = layer(tensors, name, options, x, training and name not in frozen)
            if name not in frozen:
                return y, backward
            if layer is reference.linear:
                return y, lambda dy, _gradients: backward(dy, {})
            scale = tensors[f"{name}.weight"] / np.sqrt(tensors[f"{name}.running_var"] + 1e-5)
            return y, lambda dy, _gradients: dy * scale

        return forward

    monkeypatch.setattr(reference, "LAYERS", {kind: freezable(layer) for kind, layer in reference.LAYERS.items()})
    model = [MLP[0], "batch_norm", {"linear": {"units": 6}}, "batch_norm", *MLP[1:]]
    config = job({"shuffle": False, "batch_size": 10}, model=model, optimizer=ADAM, sync=sync, precision="fp64")
    start, data = reference.random_weights(config, FEATURES), classified()
    tutti.write_data(*data)
    got = tutti.train(config | {"init": tutti.write_weights(start), "freeze": frozen}, ranks=ranks).weights
    assert_close(got, reference.train(config, start, data, ranks).weights, 1e-9)
    assert_same_bits(part(got, frozen), part(start, frozen))


IMAGE_BODY = [
    {"conv2d": {"channels": 4, "kernel": 3}},
    "relu",
    {"group_norm": {"groups": 2}},
    {"conv_transpose2d": {"channels": 2, "kernel": 2}},
]
SEQUENCE_BODY = [
    "position_embedding",
    {"residual": {"layers": ["layer_norm", {"attention": {"heads": 2}}]}},
    {"lstm": {"units": 3, "bidirectional": True}},
    {"gru": {"units": 4}},
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("body", [IMAGE_BODY, SEQUENCE_BODY], ids=["image", "sequence"])
def test_the_other_layers_get_the_same_gradients(tutti, body, precision):
    tutti.write_data(*classified(shape=IMAGE if body is IMAGE_BODY else (STEPS, 3)))
    model = [{"linear": {"units": 6}}, {"sequential": {"layers": body, "name": "body"}}, "flatten", HEAD]
    config = job(model=model, precision=precision, train={"iterations": 1})
    start, stepped = initial_weights(tutti, config), tutti.train(config).weights
    assert not np.array_equal(start["0.weight"], stepped["0.weight"])
    got = tutti.train(config | {"freeze": "body"}).weights
    assert_close(got, stepped | part(start, "body."), 1e-6)


def test_frozen_batch_norm_is_a_fixed_scale_and_shift(tutti):
    """Also with a ReLU and a residual sum fused into it."""

    def with_norm(kind, options):
        first, second = ({kind: options | {"name": name}} for name in ("fixed1", "fixed2"))
        conv = {"conv2d": {"channels": 4, "kernel": 3, "padding": 1}}
        model = [conv, first, "relu", {"residual": {"layers": [conv, second]}}, "relu", "flatten", HEAD]
        return job(model=model, freeze=["*fixed*"], precision="fp64")

    tutti.write_data(*classified(shape=IMAGE))
    norms, convolutions = with_norm("batch_norm", {}), with_norm("conv2d", {"channels": 4, "kernel": 1, "groups": 4})
    layers = ("fixed1", "3.fixed2")
    start, random = initial_weights(tutti, norms), np.random.default_rng(0)
    fixed = {name: random.uniform(0.5, 1.5, 4) for name in part(start, layers)}
    folded = part(start, layers, inside=False)
    for layer in layers:
        scale = fixed[f"{layer}.weight"] / np.sqrt(fixed[f"{layer}.running_var"] + 1e-5)
        folded[f"{layer}.weight"] = scale.reshape(4, 1, 1, 1)
        folded[f"{layer}.bias"] = fixed[f"{layer}.bias"] - scale * fixed[f"{layer}.running_mean"]
    expected = tutti.train(convolutions | {"init": tutti.write_weights(folded)}).weights
    assert_close(tutti.train(norms | {"init": tutti.write_weights(start | fixed)}).weights, expected | fixed, 1e-9)


def test_a_frozen_sparse_table_is_a_frozen_dense_one(tutti):
    def with_table(sparse):
        model = [{"embedding": {"rows": 5, "width": 4, "sparse": sparse}}, "mean_over_time", HEAD]
        return job(model=model, freeze={"except": "head"}, optimizer={"type": "rmsprop"}, sync={"every": 2})

    write_ids(tutti)
    start, got = initial_weights(tutti, with_table(False)), tutti.train(with_table(True), ranks=2).weights
    assert_same_bits(got, tutti.train(with_table(False), ranks=2).weights)
    assert [name for name in start if np.array_equal(start[name], got[name])] == ["0.weight"]


def test_tied_layers_are_frozen_together(tutti):
    write_ids(tutti)
    table = {"embedding": {"rows": CLASSES, "width": 4, "name": "table"}}
    tied = {"linear": HEAD["linear"] | {"tied_to": "table"}}
    config = job(model=[table, "mean_over_time", {"linear": {"units": 4}}, tied], train={"iterations": 1})
    start, stepped = initial_weights(tutti, config), tutti.train(config).weights
    got = tutti.train(config | {"freeze": ["table", "head"]}).weights
    assert_close(got, stepped | part(start, ("table.", "head.")), 1e-6)
    for one in ("table", "head"):
        tutti.attempt(config | {"freeze": [one]}).assert_error("layer head", "table", "freeze both")


def test_summary_shows_the_savings(tutti):
    def figures(freeze):
        tutti.write_job(job(model=[{"linear": {"units": 64}}, "tanh", HEAD], optimizer=ADAM, freeze=freeze))
        text = tutti("summary", "job.yaml").assert_done().stdout
        return text, {name: int(count.replace(",", "")) for name, count in re.findall(r"(.+): ([\d,]+)", text)}

    tutti.write_data(*classified())
    (_, whole), (text, frozen) = figures([]), figures(["0"])
    first_layer, head = 64 * (FEATURES + 1), CLASSES * (64 + 1)
    assert mentions(text, "linear (frozen)")
    assert mentions(text, f"frozen: {first_layer}; trained: {head}")
    assert frozen["weights"] == whole["weights"]
    assert whole["gradients"] - frozen["gradients"] == 4 * first_layer
    assert whole["optimizer state"] - frozen["optimizer state"] == 2 * 4 * first_layer
    # Forward through both layers; backward only for the head's own weight.
    assert frozen["FLOPs for a sample, forward and backward"] == 2 * 64 * (FEATURES + 2 * CLASSES)


def test_a_run_resumes_without_its_weights_file(tutti):
    tutti.write_data(*classified(shape=IMAGE))
    config = job(model=[IMAGE_BODY[0], "batch_norm", "flatten", HEAD], optimizer=ADAM, checkpoint={"every": 2})
    start = initial_weights(tutti, config | {"seed": 1})
    config |= {"init": tutti.write_weights(start) | {"skip": "head"}, "freeze": [0, 1], "train": {"iterations": 6}}
    unbroken = tutti.train(config, ranks=2).weights
    tutti.attempt(config, "--set", "train.iterations=3", ranks=2).assert_done()
    (tutti.folder / "start.safetensors").unlink()
    tutti.attempt(config | {"freeze": [0]}).assert_error("freeze.1", "--overwrite")
    assert_same_bits(tutti.train(config | {"output": "out"}, ranks=2).weights, unbroken)
    # From a checkpoint that was written while training went on.
    max((tutti.folder / "out" / "checkpoints").glob("iteration-*.h5")).unlink()
    assert_close(tutti.train(config | {"output": "out", "init": {}}).weights, unbroken, 1e-5)


@pytest.mark.parametrize(
    ("freeze", "facts"),
    [
        (["*"], ["nothing to train"]),
        ({"except": ["1"]}, ["nothing to train"]),
        (["haed"], ["freeze", "haed", "head"]),
        (["head.bias"], ["head.bias", "layers"]),
        ({"except": ["fc"]}, ["freeze.except", "fc"]),
    ],
    ids=str,
)
def test_a_freeze_that_cannot_be_meant_is_refused(tutti, freeze, facts):
    tutti.write_data(*classified())
    tutti.attempt(job(model=[*MLP[:2], HEAD], freeze=freeze)).assert_error(*facts)
