"""What capture refuses, what it lets pass although it looks alike, and that it leaves the module as it was."""

import copy
import itertools
import json
import os
import random
import warnings

import numpy
import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import nn

import tutti

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

EXAMPLE = {"x": torch.linspace(-2, 3, 16).view(4, 4).sin(), "y": torch.tensor([0, 2, 1, 3])}
OUTSIDE = torch.ones(4)
FOREIGN = nn.Parameter(torch.ones(4))
GENERATOR = numpy.random.default_rng(0)
COUNT, HISTORY = itertools.count(), []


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


def counts_in_a_tensor(step, x):
    step.previous = step.previous + 1
    return 2 * x if step.previous[0] > 1000 else x


def catches(step, x):
    try:
        assert x.max() < 100
    except AssertionError:
        return 0 * x
    return x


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
        (lambda step, x: x * (GENERATOR.random() < 2), r"changes from call to call.*\n +in 1.function.GENERATOR"),
        (lambda step, x: x * int.from_bytes(os.urandom(3), "big"), "Two calls"),
        (lambda step, x: x * (next(COUNT) < 10**6), "changes from call to call"),
        (lambda step, x: HISTORY.append(x.detach()) or x, "changes from call to call"),
        (counts_in_a_tensor, r"changes from call to call.*\n +in 1.previous"),
        (catches, "Python reads"),
        (lambda step, x: x * x.topk(max(1, len(x) // 10), 0).values.mean(0), "something else at a batch of 258"),
        (lambda step, x: x * min(len(x), 100), "something else at a batch of 258"),
        (lambda step, x: torch.cat([part - part.mean(0) for part in x.split(16)]), "only a part of a large one"),
        (lambda step, x: torch.func.jvp(torch.sin, (x,), (x,))[1], "Forward-mode"),
        (lambda step, x: x * torch.rand(4, generator=torch.Generator().manual_seed(1)), "seeded within"),
        (counts, r"changes from call to call.*\n +in 1.calls"),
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


def test_says_that_a_synchronised_batch_norm_becomes_local(tmp_path, capsys):
    capture(nn.Sequential(nn.Linear(4, 4), nn.SyncBatchNorm(4)), tmp_path)
    assert "SyncBatchNorm is captured as a plain batch norm" in capsys.readouterr().out


def test_mixing_shows_behind_zero_weights_and_random_draws(tmp_path, capsys):
    model = model_with(lambda step, x: x.detach() + 100 * step.gate * x.mean(0) + torch.randn_like(x))
    model[1].gate = nn.Parameter(torch.zeros(4))
    capture(model, tmp_path)
    assert "the loss mixes" in capsys.readouterr().out
    with safe_open(tmp_path / "m.tutti", "pt") as file:
        assert not file.get_tensor("1.gate").any() and not model[1].gate.any()
    capture(model_with(lambda step, x: x + torch.randn_like(x)), tmp_path)
    assert "mixes" not in capsys.readouterr().out


def test_graphs_that_are_wrong_for_a_small_batch_say_so(tmp_path):
    def least(model):
        return {name: graph.get("least_batch", 1) for name, graph in capture(model, tmp_path)["graphs"].items()}

    assert least(model_with(lambda step, x: 2 * x if len(x) > 2 else x)) == {"train": 3, "evaluate": 3, "predict": 3}
    assert least(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))) == {"train": 2, "evaluate": 1, "predict": 1}


def test_a_loss_that_switches_modes_leaves_prediction_alone(tmp_path):
    def distilled(model, batch):
        target = model.eval()(batch["x"]).detach()
        return F.mse_loss(model.train()(batch["x"]), target)

    graphs = capture(nn.Sequential(nn.Linear(4, 4), nn.Dropout()), tmp_path, loss=distilled)["graphs"]
    assert [any(node["op"] == "random" for node in graphs[name]["nodes"]) for name in ("train", "predict")] == [
        True,
        False,
    ]


def test_a_moving_teacher_and_fixed_points_pass(tmp_path):
    def follows(step, x):
        if step.training:
            with torch.no_grad():
                step.teacher.lerp_(step.weight, 0.1)
        (slope,) = torch.autograd.grad((points * step.weight).sin().sum(), points, create_graph=True)
        return x * step.teacher + slope

    model, points = model_with(follows), torch.rand(4, requires_grad=True)
    model[1].teacher = nn.Parameter(torch.zeros(4), requires_grad=False)
    assert {"name": "1.teacher", "kind": "statistic", "aliases": []} in capture(model, tmp_path)["state"]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_torchscript_passes(tmp_path):
    scripted = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    assert {"name": "1.running_var", "kind": "statistic", "aliases": []} in capture(scripted, tmp_path)["state"]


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
        ({"loss": lambda model, batch: (cross_entropy(model, batch), model(batch["x"]).detach().mean())}, "no count"),
        ({"loss": lambda model, batch: {"part": (a := cross_entropy(model, batch)), "all": a + 1}}, "only the parts"),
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
