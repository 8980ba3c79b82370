"""Each theme's cases go into one model, whose capture compares every output and gradient with PyTorch's."""

import re

import pytest
import torch
from torch import nn

import op_cases
import tutti
from tutti._capture import lowering, nodes

SHAPE = (4, 6, 6)


class Packed(nn.Module):
    """Each case has a parameter of its own, so that a wrong gradient names it."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleDict({name: case for name, case in cases.items() if isinstance(case, nn.Module)})
        self.scales = nn.ParameterDict({f"of_{name}": torch.ones(SHAPE) for name in cases})

    def forward(self, x):
        outputs = {name: case(x * self.scales[f"of_{name}"]) for name, case in self.cases.items()}
        # Capture would leave out any other output.
        assert all(len(y) == len(x) for y in torch.utils._pytree.tree_leaves(outputs))
        return outputs


def example(on_kinks=False):
    x = torch.randn(6, *SHAPE, generator=torch.Generator().manual_seed(1))
    return {"x": (2 * x).round() / 2 if on_kinks else x}


@pytest.mark.parametrize(
    "theme",
    ["ELEMENTWISE", "KINKS", "REDUCTIONS", "LAYOUT", "MATRICES", "RESAMPLING", "COMPLEX", "RANDOM", "LOSSES", "layers"],
)
def test_ops_agree_with_pytorch(theme, tmp_path, capsys):
    torch.manual_seed(0)
    cases = op_cases.layers() if theme == "layers" else getattr(op_cases, theme)
    tutti.capture(Packed(cases), tmp_path / "m.tutti", example=example(theme == "KINKS"), inputs=["x"])
    errors = dict(re.findall(r"(\w+) (\de[-+]\d+)", capsys.readouterr().out))
    assert {"gradients", "outputs"} <= errors.keys()
    assert max(map(float, errors.values())) <= 1e-4, errors


@pytest.mark.parametrize(
    ("handler", "named"),
    [
        (lambda x: nodes.real("sin", x) * 1.01, r"output\.wave|gradient\.scales\.of_wave"),
        (lambda x: nodes.detach(nodes.real("sin", x)) + nodes.gradient_only(x), r"gradient\.scales\.of_wave"),
    ],
)
def test_the_check_catches_a_wrong_lowering(handler, named, tmp_path, monkeypatch):
    monkeypatch.setitem(lowering.registry.HANDLERS, "sin", lowering.registry.Handler(handler, False))
    with pytest.raises(tutti.CaptureError, match=f"disagree.*({named})"):
        tutti.capture(
            Packed({"wave": torch.sin, "fine": torch.cos}), tmp_path / "m.tutti", example=example(), inputs=["x"]
        )
    assert not list(tmp_path.iterdir())
