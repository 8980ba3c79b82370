"""Random ops, each as a function of one uniform, normal or Bernoulli draw.

Each also has the inverse of that function, which finds the draw behind PyTorch's own result. The check gives Tutti
those draws, so that both compute the same thing.
"""

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..nodes import EXACT_IN_FLOAT, Node, Operand, Origin, apply, cast, detach, real
from ..operators import DispatchMode, describe, tensors_in
from ..problems import Unsupported
from ..shapes import reduce, replaced, reshape
from .elementwise import clamp, scaled
from .registry import Call, lowers

Draw = Callable[..., Node]  # takes the distribution, and perhaps a probability


class _Rule(NamedTuple):
    parameters: Callable[..., tuple[Any, ...]]  # from the op's arguments
    sample: Callable[..., Any]  # from a Draw and the parameters
    invert: Callable[..., Tensor]  # from PyTorch's result and the parameters
    typical: Callable[..., Any] | None = None  # from the parameters


def _shifted(x: Node, scale: Any, offset: Any) -> Node:
    x = x * detach(scale) if isinstance(scale, Node) else scaled(x, scale)
    return x + detach(offset) if isinstance(offset, Node) else x + offset if offset else x


def _bernoulli(draw: Draw, p: Operand) -> Node:
    return draw("uniform") < p if isinstance(p, Node) else draw("bernoulli", probability=float(p))


def _behind_bernoulli(y: Tensor, p: Any) -> Tensor:
    return torch.where(y != 0, p / 2, (1 + p) / 2) if isinstance(p, Tensor) else y != 0


def _dropout(draw: Draw, x: Node, p: float, training: bool | None) -> tuple[Node, Node]:
    rate = 0 if training is False else p
    kept = draw("bernoulli", probability=1.0 - rate)
    return x * kept * (1 / (1 - rate) if rate < 1 else 0), kept


def _integers(draw: Draw, low: int, high: int | None) -> Node:
    if high is None or high - low > EXACT_IN_FLOAT:
        raise Unsupported("with more than 2^24 choices")
    return cast(clamp(real("floor", draw("uniform") * (high - low)), max=high - low - 1), "int") + low


def _bounds(*numbers: Any) -> tuple[Any, Any]:
    return (numbers[0], numbers[1]) if len(numbers) > 1 else (0, numbers[0] if numbers else None)


def _permutation(draw: Draw) -> Node:
    keys = draw("uniform")
    return Node("argsort", (keys,), "int", keys.shape, axis=0, descending=False)


def _choice(draw: Draw, weights: Node, count: int, replacement: bool) -> Node:
    if count > 1 and not replacement:
        raise Unsupported("without replacement")
    edges = Node("cumsum", (detach(weights),), "float", weights.shape, axis=weights.rank - 1)
    edges = reshape(edges / reduce("max", edges, -1), replaced(edges.shape, -1, 1, edges.shape[-1]))
    uniform = draw("uniform")
    return reduce("sum", cast(edges <= reshape(uniform, (*uniform.shape, 1)), "float"), -1, keep=False)


def _behind_choice(y: Tensor, weights: Tensor, count: int, replacement: bool) -> Tensor:
    return ((weights.cumsum(-1) - weights / 2) / weights.sum(-1, keepdim=True)).gather(-1, y)


def _uniform(parameters: Callable[..., tuple[Any, ...]]) -> _Rule:
    return _Rule(
        parameters,
        lambda draw, a, b: _shifted(draw("uniform"), b - a, a),
        lambda y, a, b: (y - a) / ((b - a) or 1),
        lambda a, b: a + 0.6 * (b - a),
    )


def _normal(parameters: Callable[..., tuple[Any, ...]]) -> _Rule:
    return _Rule(
        parameters,
        lambda draw, mean, deviation: _shifted(draw("normal"), deviation, mean),
        lambda y, mean, deviation: ((y - mean) / deviation).nan_to_num(0),
        lambda mean, deviation: mean + deviation / 2,
    )


def _integer(parameters: Callable[..., tuple[Any, ...]]) -> _Rule:
    return _Rule(
        parameters,
        _integers,
        lambda y, low, high: (y.double() - low + 0.5) / ((high or 1) - low),
        lambda low, high: (low + (high or low)) // 2,
    )


# By the op's own name, since the variants that work in place take other arguments.
_RULES = {
    "rand": _uniform(lambda size: (0, 1)),
    "rand_like": _uniform(lambda x: (0, 1)),
    "uniform_": _uniform(lambda x, low=0, high=1: (low, high)),
    "randn": _normal(lambda size: (0, 1)),
    "randn_like": _normal(lambda x: (0, 1)),
    "normal_": _normal(lambda x, mean=0, deviation=1: (mean, deviation)),
    "normal": _normal(lambda mean, deviation=1, size=None: (mean, deviation)),
    "randint": _integer(lambda *args: _bounds(*args[:-1])),
    "randint_like": _integer(lambda x, *bounds: _bounds(*bounds)),
    "random_": _integer(lambda x, *bounds: _bounds(*bounds)),
    "bernoulli": _Rule(lambda x, p=None: (x if p is None else p,), _bernoulli, _behind_bernoulli, lambda p: p >= 0.5),
    "bernoulli_": _Rule(lambda x, p=0.5: (p,), _bernoulli, _behind_bernoulli, lambda p: p >= 0.5),
    "native_dropout": _Rule(lambda *args: args, _dropout, lambda kept, *args: kept),
    "randperm": _Rule(lambda n: (), _permutation, lambda y: (y.argsort() + 0.5) / max(len(y), 1)),
    "multinomial": _Rule(
        lambda x, count, replacement=False: (x, count, replacement),
        _choice,
        _behind_choice,
        lambda x, *rest: x.argmax(-1, keepdim=True),
    ),
    "exponential_": _Rule(
        lambda x, rate=1: (rate,),
        lambda draw, rate: real("log", clamp(draw("uniform"), 2.0**-60)) / -rate,
        lambda y, rate: (y.double() * -rate).exp(),
        lambda rate: 1 / rate,
    ),
    "log_normal_": _Rule(
        lambda x, mean=1, deviation=2: (mean, deviation),
        lambda draw, mean, deviation: real("exp", _shifted(draw("normal"), deviation, mean)),
        lambda y, mean, deviation: (y.log() - mean) / deviation,
    ),
    "cauchy_": _Rule(
        lambda x, median=0, scale=1: (median, scale),
        lambda draw, median, scale: _shifted(apply("tan", (draw("uniform") - 0.5) * math.pi), scale, median),
        lambda y, median, scale: ((y - median) / scale).atan() / math.pi + 0.5,
    ),
}


def _rule_of(func: Any) -> _Rule | None:
    return _RULES.get(func._schema.name.removeprefix("aten::"))


@lowers(*{name.removesuffix("_") for name in _RULES})
def _sample(*args: Any, call: Call) -> Any:
    rule, findings = _rule_of(call.op.func), call.tracer.findings
    if rule is None:
        raise Unsupported
    key, findings.draws = findings.draws, findings.draws + 1
    state = zlib.crc32((call.kwargs.get("generator") or torch.default_generator).get_state().numpy())

    def draw(distribution: str, **keys: float) -> Node:
        dtype = "bool" if distribution == "bernoulli" else "float"
        node = Node("random", (), dtype, call.shape, distribution=distribution, key=key, **keys)
        node.origin = Origin.BATCH
        findings.generator_states.append((state, node))
        return node

    return rule.sample(draw, *rule.parameters(*args))


class DrawRecorder(DispatchMode):
    """Collects the draw behind each random op of an untraced call, in the order of the keys."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        rule = _rule_of(func) if describe(func).is_random else None
        if rule is not None and not (last := list(tensors_in(result))[-1]).is_complex():
            draw = rule.invert(last.detach(), *rule.parameters(*args)).detach()
            self.draws.append(draw.to(torch.bool if draw.dtype == torch.bool else torch.float32, copy=True))
        return result


class TypicalDraws(DispatchMode):
    """Gives every random value of an op one typical value, so that batches of different sizes can be compared."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        rule = _rule_of(func) if describe(func).is_random else None
        if rule is not None and rule.typical is not None:
            result.copy_(torch.as_tensor(rule.typical(*rule.parameters(*args))))
        return result
