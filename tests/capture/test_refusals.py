"""What capture refuses, what it lets pass although it looks alike, and that it leaves the module as it was."""

import copy
import json
import random
import warnings

import numpy
import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import nn

import tutti

EXAMPLE = {"x": torch.linspace(-2, 3, 16).view(4, 4).sin(), "y": torch.tensor([0, 2, 1, 3])}
OUTSIDE = torch.ones(4)
FOREIGN = nn.Parameter(torch.ones(4))
GENERATOR = numpy.random.default_rng(0)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.previous = function, 0, torch.zeros(4)
        self.weight = nn.Parameter(torch.ones(4))
        self.alias = self.weight.data
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x * self.weight)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch["x"]), batch["y"])


def model_with(function):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), Step(function))


def capture(model, folder, **changes):
    """The file's description."""
    tutti.capture(model, folder / "m.tutti", **{"example": EXAMPLE, "inputs": ["x"], "loss": cross_entropy} | changes)
    with safe_open(folder / "m.tutti", "pt") as file:
        return json.loads(file.metadata()["graph"])


def branches(step, x):
    if x.sum() > 0:
        return x
    return -x


def scales_by_item(step, x):
    largest = x.max().item()
    print(largest)
    return x / largest


def skips_or_raises(step, x):
    if x.sum() > 100:
        if step.training:
            return 0 * x
        raise ValueError
    return x


def counts(step, x):
    step.calls += 1
    return 2 * x if step.calls > 1000 else x


def carries(step, x):
    y, step.previous = x + step.previous, x.detach().mean(0)
    return y


def starts_from_data(step, x):
    if step.calls == 0:
        step.calls, step.scale = 1, x.std().item()
    return x / step.scale


def branches_on_buffer(step, x):
    if step.training:
        step.total += 1
    return x if step.total < 1000 else -x


def hooks(step, x):
    x.register_hook(torch.neg)
    return x


def changes_parameter(step, x):
    step.weight.data.clamp_(max=0.5)
    return x.detach() * step.weight


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, r"Python reads.*\n +in 1, at .*test_refusals.py:\d+: if x.sum\(\) > 0:"),
        (scales_by_item, r"Python reads.*\n.*largest = x.max"),
        (skips_or_raises, "Python reads"),
        (starts_from_data, "Python reads"),
        (branches_on_buffer, "Python reads"),
        (lambda step, x: x * step.weight.tolist()[0], "Python reads"),
        (lambda step, x: x + torch.from_numpy(x.detach().numpy()), "Python reads"),
        (lambda step, x: x * torch.tensor([x.detach().sum()]), "Python reads"),
        (lambda step, x: x if torch.rand(()) < 0.5 else -x, "Python reads"),
        (lambda step, x: x * len(x[x > -100]), "shape of a tensor depends on the data"),
        (lambda step, x: x * x[x > -100].max(), "shape of a tensor depends on the data"),
        (lambda step, x: x + x.detach().unique().sum(), "shape of a tensor depends on the data"),
        (lambda step, x: x * random.random(), r"random numbers.*\n.*random.random\(\)"),
        (lambda step, x: x * (numpy.random.rand() < 2), r"random numbers.*\n.*numpy.random.rand\(\)"),
        (lambda step, x: x * GENERATOR.random(), "Two calls"),
        (lambda step, x: x * torch.rand(4, generator=torch.Generator().manual_seed(1)), "seeded within"),
        (counts, r"attribute changes.*\n +in 1.calls"),
        (carries, "earlier call"),
        (lambda step, x: x * step.alias, "shares a parameter's memory"),
        (lambda step, x: x * OUTSIDE.add_(1), "outlives the call"),
        (lambda step, x: x + step.total.add_(1), r"changes in evaluation mode.*\n +in 1.total"),
        (changes_parameter, "parameter is changed"),
        (lambda step, x: x * FOREIGN, "no parameter of the model"),
        (hooks, "gradient hook"),
        (lambda step, x: Reversed.apply(x), r"backward method of Reversed.*\n +in 1, at"),
        (lambda step, x: torch.stack([row.sin() for row in x]), "Which ops run depends on the batch size"),
        (lambda step, x: x + x[: len(x) // 2].sum(0), "no polynomial"),
        (lambda step, x: x * torch.tensor(list(range(len(x))))[:, None], "Python or NumPy builds"),
        (lambda step, x: x * (2 - len(x) % 2), "disagree on a batch of 4"),
        (lambda step, x: x.view(4, 4), "fails in training mode on a batch of 3"),
        (lambda step, x: x + x[:16].sum(0), "only a part of a large one"),
        (lambda step, x: x / 0, "not finite"),
    ],
)
def test_refuses(function, message, tmp_path):
    model = model_with(function)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(tutti.CaptureError, match=message):
        capture(model, tmp_path)
    assert not list(tmp_path.iterdir())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model[1].calls == 0 and OUTSIDE.eq(1).all()


def test_one_message_lists_every_problem(tmp_path):
    def several(step, x):
        x = x + torch.linalg.svdvals(x.view(-1, 2, 2)).sum()
        x = x + torch.special.bessel_j0(x.detach())
        return x * float(x.detach().mean())

    with pytest.raises(tutti.CaptureError) as caught:
        capture(model_with(several), tmp_path)
    for expected in ("_linalg_svd", "svdvals(x.view", "special_bessel_j0", "float(x.detach().mean())"):
        assert expected in str(caught.value)


def test_checks_logging_caches_and_unused_ops_pass(tmp_path):
    def is_sane(x):
        return bool(x.isfinite().all())

    def careful(step, x):
        assert not x.isnan().any() and len(x.detach().unique()) > 1
        if not is_sane(x):
            text = f"bad values: {x}"
            raise ValueError(text)
        if x.abs().max() > 100:
            warnings.warn("large values", stacklevel=1)
        level = x.mean().item()
        print(f"{level:.2f} {x.std():.2f}")
        torch.linalg.svdvals(x)
        if not hasattr(step, "table"):
            step.table = torch.linalg.inv(torch.eye(4) + 1)
        return x @ step.table * (step.total.item() + OUTSIDE.tolist()[0])

    model = model_with(careful)
    assert capture(model, tmp_path)["fields"][1] == {
        "name": "y",
        "dtype": "int",
        "shape": [],
        "range": [0, 4],
        "ignored": -100,
    }
    assert not hasattr(model[1], "table")


def test_a_cache_of_weights_in_evaluation_follows_the_weights(tmp_path):
    def cached(step, x):
        if step.training:
            return x + step.weight.exp()
        if not hasattr(step, "bias"):
            step.bias = step.weight.exp().detach()
        return x + step.bias

    assert "exp" in [node["op"] for node in capture(model_with(cached), tmp_path)["graphs"]["predict"]["nodes"]]


def test_the_module_is_left_as_it_was(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.BatchNorm1d(4)).bfloat16()
    model[3].eval()
    model[0].weight.grad = gradient = torch.ones(4, 4).bfloat16()
    before, address, generator = copy.deepcopy(model.state_dict()), model[0].weight.data_ptr(), torch.get_rng_state()
    kinds = {entry["name"]: entry["kind"] for entry in capture(model, tmp_path)["state"]}
    assert (kinds["1.running_mean"], kinds["3.running_mean"]) == ("statistic", "buffer")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [layer.training for layer in model] == [True, True, True, False]
    assert model[0].weight.grad is gradient and model[0].bias.grad is None and model[0].weight.data_ptr() == address
    assert torch.equal(torch.get_rng_state(), generator)
    (tmp_path / "ordinary").touch()
    assert {path.stat().st_mode for path in tmp_path.iterdir()} == {(tmp_path / "ordinary").stat().st_mode}


@pytest.mark.parametrize("mixes", [False, True])
def test_says_when_samples_mix(mixes, tmp_path, capsys):
    example = {name: values.numpy() for name, values in EXAMPLE.items()}
    description = capture(
        model_with(lambda step, x: x - x.mean(0 if mixes else 1, keepdim=True)), tmp_path, example=example
    )
    assert ("the loss mixes" in capsys.readouterr().out) == mixes
    assert description["graphs"]["predict"].get("mixes_samples", False) == mixes


def test_a_range_is_recorded_only_for_a_whole_field(tmp_path):
    def loss(model, batch):
        return F.cross_entropy(model(batch["x"]), batch["y"][:, 0])

    example = EXAMPLE | {"y": torch.tensor([[0, 50]] * 4), "unused": torch.ones(4)}
    fields = capture(nn.Linear(4, 4), tmp_path, example=example, loss=loss)["fields"]
    assert fields == [{"name": "x", "dtype": "float", "shape": [4]}, {"name": "y", "dtype": "int", "shape": [2]}]


def test_an_operator_transforms_only_the_modes_that_it_keeps(tmp_path):
    def few_modes(step, x):
        waves = torch.fft.rfft(F.interpolate(x[:, None], 200, mode="linear"))
        return torch.fft.irfft(waves[..., :5] * 1j, 200)[:, 0, ::50]

    nodes = capture(model_with(few_modes), tmp_path)["graphs"]["train"]["nodes"]
    assert [nodes[node["inputs"][1]]["shape"] for node in nodes if node["op"] == "transform"] == [
        [200, 5],
        [200, 5],
        [10, 200],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": ["image"]}, "the example has only"),
        ({"inputs": "x"}, "inputs must list"),
        ({"example": EXAMPLE["x"]}, "must be a dict"),
        ({"example": EXAMPLE | {"y": torch.zeros(3)}}, "differ in their number"),
        ({"example": EXAMPLE | {"y": [0, 1, 2, 3]}}, "not list"),
        ({"example": EXAMPLE | {"a.b": torch.zeros(4)}}, "cannot name a field"),
        ({"example": EXAMPLE | {"y": torch.full((4,), 2**40)}}, "beyond 32 bits"),
        ({"example": {"x": torch.zeros(1, 4)}}, "one sample"),
        ({"loss": nn.MSELoss()}, "loss gets the model and a batch"),
        ({"loss": lambda model, batch: model(batch["x"])}, r"shape \[3, 4\]"),
        ({"loss": lambda model, batch: {"a\n": cross_entropy(model, batch)}}, "cannot name a term"),
        ({"loss": lambda model, batch: cross_entropy(model, batch).detach()}, "nothing to train"),
    ],
)
def test_bad_arguments(changes, message, tmp_path):
    with pytest.raises(tutti.CaptureError, match=message):
        capture(nn.Linear(4, 4), tmp_path, **changes)


def test_bad_modules_and_paths(tmp_path):
    with pytest.raises(tutti.CaptureError, match="no values yet"):
        capture(nn.LazyLinear(4), tmp_path)
    model = nn.Linear(4, 4)
    with pytest.raises(tutti.CaptureError, match="cannot write"):
        capture(model, tmp_path / "missing")
    model.register_buffer("ids", torch.tensor([2**24 + 1]))
    with pytest.raises(tutti.CaptureError, match="persistent=False"):
        capture(model, tmp_path)
