"""Attention, layer norm and position embedding, as a run file uses them."""

import math

import h5py
import numpy as np
import pytest
import yaml

from harness import ROOT, mentions
from jobs import CLASSES, job
from weights import shapes

STEPS, WIDTH, HEADS = 7, 6, 2


def sequences(rows=9, steps=STEPS, width=WIDTH):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, steps, width)), random.integers(CLASSES, size=(rows, steps))


def block(causal=True, bias=True, approximate="none"):
    return [
        {"position_embedding": {"steps": STEPS + 2, "name": "places"}},
        {
            "residual": {
                "name": "block",
                "layers": [
                    {"layer_norm": {"eps": 0.01, "bias": bias, "name": "norm"}},
                    {"attention": {"heads": HEADS, "causal": causal, "bias": bias, "name": "mix"}},
                ],
            }
        },
        {"gelu": {"approximate": approximate}},
        {"linear": {"units": CLASSES, "bias": False, "name": "head"}},
    ]


def block_shapes(bias):
    sizes = {
        "places.weight": (STEPS + 2, WIDTH),
        "block.norm.weight": (WIDTH,),
        "block.norm.bias": (WIDTH,),
        "block.mix.in_proj_weight": (3 * WIDTH, WIDTH),
        "block.mix.in_proj_bias": (3 * WIDTH,),
        "block.mix.out_proj.weight": (WIDTH, WIDTH),
        "block.mix.out_proj.bias": (WIDTH,),
        "head.weight": (CLASSES, WIDTH),
    }
    return {name: size for name, size in sizes.items() if bias or not name.endswith("bias")}


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def block_loss(tensors, x, labels, causal, approximate):
    def affine(prefix, values):
        return values @ tensors[f"{prefix}weight"].T + tensors.get(f"{prefix}bias", 0)

    x = x + tensors["places.weight"][:STEPS]
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.01)
    qkv = affine("block.mix.in_proj_", unit * tensors["block.norm.weight"] + tensors.get("block.norm.bias", 0))
    queries, keys, values = qkv.reshape(len(x), STEPS, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    scores = queries @ keys.swapaxes(-1, -2) / math.sqrt(WIDTH / HEADS)
    if causal:
        scores = np.where(np.tri(STEPS), scores, -np.inf)
    x = x + affine("block.mix.out_proj.", (softmax(scores) @ values).swapaxes(1, 2).reshape(x.shape))
    exact, cubic = np.vectorize(math.erf)(x / math.sqrt(2)), np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    x = x * (1 + (cubic if approximate == "tanh" else exact)) / 2
    return -np.log(np.take_along_axis(softmax(affine("head.", x)), labels[..., None], -1)).mean()


@pytest.mark.parametrize(
    ("ranks", "causal", "bias", "approximate"), [(1, True, True, "none"), (2, False, False, "tanh")], ids=str
)
def test_a_step_follows_the_slope_of_the_loss(tutti, ranks, causal, bias, approximate):
    x, labels = sequences()
    tutti.write_data(x, labels)
    random = np.random.default_rng(1)
    start = {name: random.normal(0, 0.6, size) for name, size in block_shapes(bias).items()}
    config = job(
        {"batch_size": len(x)},
        model=block(causal, bias, approximate),
        precision="fp64",
        optimizer={"type": "sgd", "lr": 1},
        train={"iterations": 1},
        init=tutti.write_weights(start),
    )
    end = tutti.train(config, ranks=ranks).weights
    assert shapes(end) == block_shapes(bias)
    for name, value in start.items():
        nudge = random.normal(0, 1e-6, value.shape)
        up, down = (
            block_loss(start | {name: value + step}, x, labels, causal, approximate) for step in (nudge, -nudge)
        )
        assert ((value - end[name]) * nudge).sum() == pytest.approx((up - down) / 2, rel=1e-6, abs=1e-14), name


def test_fp16_learns_as_fp32_does(tutti):
    tutti.write_data(*sequences())
    config = job({"batch_size": 9}, model=block(), optimizer={"type": "adam", "lr": 0.02}, train={"iterations": 20})
    wide, narrow = (tutti.train(config | {"precision": precision}).column("score") for precision in ("fp32", "fp16"))
    assert wide[-1] < 0.9 * wide[0]
    assert narrow == pytest.approx(wide, rel=0.02)


def test_initial_weights_follow_pytorch(tutti):
    tutti.write_data(*sequences(2, 50, 64))
    model = ["position_embedding", "layer_norm", {"attention": {"heads": 4}}, {"linear": {"units": CLASSES}}]
    tensors = tutti.train(job(model=model, optimizer={"type": "sgd", "lr": 0})).weights
    assert tensors["0.weight"].shape == (50, 64)
    assert tensors["0.weight"].std() == pytest.approx(0.02, rel=0.05)
    assert abs(tensors["0.weight"]).max() > 0.05
    assert (tensors["1.weight"] == 1).all()
    for name, radius in {"2.in_proj_weight": math.sqrt(6 / (64 + 192)), "2.out_proj.weight": 1 / 8}.items():
        assert 0.99 < abs(tensors[name]).max() / radius <= 1.000001
    assert not any(tensors[name].any() for name in ("1.bias", "2.in_proj_bias", "2.out_proj.bias"))


@pytest.mark.parametrize(
    ("layers", "facts"),
    [
        ([{"attention": {"heads": 4}}], ["layer 0", "attention", "4 heads", "6"]),
        ([{"attention": {"heads": 0}}], ["heads", "0"]),
        (["attention"], ["heads"]),
        (["flatten", {"attention": {"heads": 1}}], ["layer 1", "[steps, features]", "[42]"]),
        (["flatten", "position_embedding"], ["layer 1", "[steps, features]", "[42]"]),
        ([{"position_embedding": {"steps": 5}}], ["layer 0", "position_embedding", "7 steps", "5"]),
        ([{"layer_norm": {"eps": 0}}], ["eps", "above 0"]),
        ([{"gelu": {"approximate": "sigmoid"}}], ["approximate", "tanh"]),
    ],
    ids=str,
)
def test_layers_that_do_not_fit_are_refused(tutti, layers, facts):
    tutti.write_data(*sequences())
    tutti.attempt(job(model=[*layers, {"linear": {"units": CLASSES}}])).assert_error("job.yaml", *facts)


def write_text(tutti, steps):
    (tutti.folder / "data").mkdir()
    text = np.resize(np.frombuffer(b"a short text, over and over. ", np.uint8), 8 * steps + 1)
    with h5py.File(tutti.folder / "data" / f"text-{steps}.h5", "w") as file:
        file["tokens"], file["next"] = text[:-1].reshape(8, steps), text[1:].reshape(8, steps)


def test_the_small_gpt_learns(tutti):
    write_text(tutti, 128)
    config = yaml.safe_load((ROOT / "configs" / "gpt-small.yaml").read_text())
    config["train"], config["data"]["batch_size"] = {"iterations": 4}, 2
    scores = tutti.train(config, env={"OMP_NUM_THREADS": "1"}).column("score")
    assert scores[-1] < 0.7 * scores[0]


def test_gpt2_has_the_published_size(tutti):
    write_text(tutti, 1024)
    assert mentions(tutti("summary", ROOT / "configs" / "gpt2-124m.yaml").assert_done().stdout, "124,439,808")


@pytest.mark.parametrize("causal", [False, True])
def test_padding_does_not_change_what_is_learnt(tutti, causal):
    random = np.random.default_rng(0)
    ids, labels = random.integers(1, 9, size=(8, 5)), random.integers(CLASSES, size=8)
    model = [
        {"embedding": {"rows": 9, "width": WIDTH, "padding_id": 0, "mask": True}},
        {"attention": {"heads": HEADS, "causal": causal}},
        "layer_norm",
        "mean_over_time",
        {"linear": {"units": CLASSES}},
    ]
    results = []
    for features in (ids, np.insert(ids, [0, 0, 2, 5], 0, axis=1)):
        tutti.write_data(features, labels)
        results.append(tutti.train(job(model=model, precision="fp64")).weights)
    for name, value in results[0].items():
        assert results[1][name] == pytest.approx(value, abs=1e-12), name
