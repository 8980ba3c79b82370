"""Joins the traces at three batch sizes into one graph for any batch size.

It walks them together from their roots, so what no root needs is left out.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .arguments import LARGEST_INT, fits_in_int
from .calls import Trace
from .fitting import NoFit, fit_integer, fit_value
from .module_state import same_values
from .nodes import Node, bytes_of, full
from .problems import Place, Problem
from .shapes import plain_strides, row_major

Json: TypeAlias = dict[str, Any]
Same: TypeAlias = tuple[Node, ...]  # one node of each trace

_MOST_AXES = 16
_OTHER_OPS = "Which ops run depends on the batch size, as in a loop over the samples. Use ops on the whole batch."
_NO_FIT = (
    "A size or number is {} at batch sizes {}, which is no polynomial in the batch size with whole coefficients. Do "
    "not halve the batch, or scan along it. For another function of its size, start from torch.tensor(float(len(x)))."
)
_NO_CONSTANT = (
    "A tensor that Python or NumPy builds depends on the batch size. Build it with PyTorch's ops, such as "
    "torch.arange and expand."
)


class Constants:
    """The constants of all graphs, each stored once."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[tuple[Any, ...], str] = {}
        self._prefix = "constant."
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix = f"_{self._prefix}"

    def name(self, value: Tensor) -> str:
        if value.dtype not in (torch.bool, torch.float64):
            value = value.to(torch.float32 if value.is_floating_point() else torch.int32)
        name = self._names.setdefault(
            (value.dtype, value.shape, bytes(bytes_of(value))), f"{self._prefix}{len(self._names)}"
        )
        self.tensors.setdefault(name, value.contiguous())
        return name


def _is_reshape(node: Node) -> bool:
    dense = plain_strides(node.shape, row_major(node.shape))
    return node.op == "view" and node.size == node.inputs[0].size and node.keys["strides"] == dense


def _gives_back(outer: Node, inner: Node) -> bool:
    """Whether a view undoes the permutation that it looks at."""
    if inner.op != "view" or outer.shape != inner.inputs[0].shape or outer.keys["offset"] or inner.keys["offset"]:
        return False
    moves = dict(zip(zip(inner.shape, row_major(inner.shape), strict=True), inner.keys["strides"], strict=True))
    axes = zip(outer.shape, outer.keys["strides"], row_major(outer.shape), strict=True)
    return all(length == 1 or moves.get((length, stride)) == wanted for length, stride, wanted in axes)


def _first_inputs(same: Same) -> Same:
    return tuple(node.inputs[0] for node in same)


def _is_constant(same: Same) -> bool:
    """Only what is computed alike counts, since values that agree at three batch sizes may differ at a fourth."""
    first = source = same[0]
    if first.value is None or any(node.value is None for node in same):
        return False
    while source.op == "view":
        source = source.inputs[0]
    if first.op == "iota" or (source is not first and (source.value is not None or source.op == "iota")):
        return False
    if first.op != "unsupported" and any(node.signature != first.signature for node in same):
        return False
    return all(node.value is first.value or same_values(node.value, first.value) for node in same)


def _is_uniform(value: Tensor) -> bool:
    return bool((value == value.flatten()[0]).all())


class Unifier:
    def __init__(self, traces: Sequence[Trace], constants: Constants) -> None:
        self.problems: list[Problem] = []
        self._traces, self._constants, self._sizes = traces, constants, [trace.samples for trace in traces]
        self._inputs: dict[Same, list[Same]] = {}
        self._folded: set[Same] = set()
        self._nodes: list[Json] = []
        self._index: dict[Same, int] = {}
        self._by_content: dict[str, int] = {}

    def graph(self) -> Json:
        keys = [key for key in self._traces[0].roots if all(key in trace.roots for trace in self._traces)]
        if any(key[0] != "output" and key not in keys for trace in self._traces for key in trace.roots):
            self.problems.append(Problem(_OTHER_OPS))
        roots = {key: self._simplest(tuple(trace.roots[key] for trace in self._traces)) for key in keys}
        stack = list(roots.values())
        while stack:
            same = stack.pop()
            if same not in self._inputs:
                self._inputs[same] = self._inputs_of(same)
                stack += self._inputs[same]
        # A node without inputs comes just before its first use.
        for same in sorted((same for same, inputs in self._inputs.items() if inputs), key=lambda same: same[0].serial):
            self._emit(same)
        index = {key: self._emit(same) for key, same in roots.items()}
        graph: Json = {"nodes": self._nodes}
        for (kind, name), node in index.items():
            if kind == "sum":
                graph.setdefault("losses", []).append({"name": name, "sum": node, "count": index["count", name]})
            elif kind == "output":
                graph.setdefault("outputs", []).append({"name": name, "node": node})
            elif kind == "update":
                graph.setdefault("updates", []).append({"state": name, "node": node})
        return graph

    def layers(self) -> list[Json]:
        """After graph()."""
        names = [name for name in self._traces[0].layers if all(name in trace.layers for trace in self._traces)]
        return [layer for layer in map(self._layer, names) if layer is not None]

    def _layer(self, name: str) -> Json | None:
        """A module's result as views of a node. It adds nothing to the graph, and what cannot be told is left out."""
        same, known = self._simplest(tuple(trace.layers[name] for trace in self._traces)), len(self.problems)
        views: list[Json] = []
        with contextlib.suppress(NoFit):
            while same not in self._index and same not in self._folded and all(node.op == "view" for node in same):
                views.insert(0, self._describe(same, Place()))
                same = self._simplest(self._source(same))
        del self.problems[known:]
        is_told = same in self._index and all(views) and name.isprintable()
        return {"name": name, "node": self._index[same], "views": views} if is_told else None

    def _source(self, same: Same) -> Same:
        """What a view looks at, behind any reshapes."""
        source = _first_inputs(same)
        while all(map(_is_reshape, source)) and not _is_constant(source):
            source = _first_inputs(source)
        return source

    def _simplest(self, same: Same) -> Same:
        """Steps over views that change nothing at any batch size."""
        while not _is_constant(same):
            if any(node.op != "view" for node in same):
                return same
            source = self._source(same)
            pairs = list(zip(same, source, strict=True))
            if all(_is_reshape(node) and node.shape == inner.shape for node, inner in pairs):
                same = source
            elif all(_gives_back(*pair) for pair in pairs) and not _is_constant(source):
                same = _first_inputs(source)
            else:
                return same
        self._folded.add(same)
        return same

    def _inputs_of(self, same: Same) -> list[Same]:
        first = same[0]
        if same in self._folded:
            return []
        if any(
            (n.op, n.dtype, n.rank, len(n.inputs)) != (first.op, first.dtype, first.rank, len(first.inputs))
            for n in same
        ):
            self.problems.append(Problem(_OTHER_OPS, first.place))
            return []
        if first.op == "view":
            return [self._simplest(self._source(same))]
        return [self._simplest(inputs) for inputs in zip(*(node.inputs for node in same), strict=True)]

    def _emit(self, same: Same) -> int:
        if same not in self._index:
            node, place = {"inputs": [self._emit(inputs) for inputs in self._inputs[same]]}, same[0].place
            try:
                node = self._describe(same, place) | node
            except NoFit as error:
                self.problems.append(Problem(_NO_FIT.format(list(error.args[0]), self._sizes), place))
            # Equal nodes become one, except that each batch norm updates its statistics.
            content = repr(node) + f"{len(self._nodes)}" * (same[0].op == "batch_norm")
            self._index[same] = self._by_content.setdefault(content, len(self._nodes))
            if self._index[same] == len(self._nodes):
                self._nodes.append(node | {"module": place.module})
        return self._index[same]

    def _describe(self, same: Same, place: Place) -> Json:
        first = same[0]
        if len({node.rank for node in same}) > 1 or (same not in self._folded and len({node.op for node in same}) > 1):
            return {}  # It has been reported.
        if any(not node.size for node in same) or first.rank > _MOST_AXES:
            return self._refuse(f"A tensor is empty or has more than {_MOST_AXES} axes.", place)
        if (same in self._folded or first.op == "constant") and all(_is_uniform(node.value) for node in same):
            same = tuple(full(node.value.flatten()[0].item(), node.shape, node.dtype) for node in same)
        elif same in self._folded:
            if not fits_in_int(first.value):
                return self._refuse("A constant holds integers beyond 32 bits.", place)
            return {
                "op": "constant",
                "dtype": first.dtype,
                "shape": first.shape,
                "name": self._constants.name(first.value),
            }
        elif first.op in ("constant", "unsupported"):
            return self._refuse(first.keys.get("why", _NO_CONSTANT), place)
        node: Json = {"op": same[0].op, "dtype": first.dtype, "shape": self._fit([node.shape for node in same])}
        for key in same[0].keys:
            values: list[Any] = [each.keys.get(key) for each in same]
            if key == "value":
                node[key] = fit_value(self._sizes, [_within_int(x) if first.dtype == "int" else x for x in values])
            elif key == "offset":
                node[key] = fit_integer(self._sizes, [each.keys[key] for each in same])
            elif (
                key == "strides" and first.op == "view"
            ):  # An axis may have length 1, and so stride 0, at one size only.
                columns = zip(*(zip(each.shape, each.keys[key], strict=True) for each in same), strict=True)
                node[key] = [self._fit_stride(column) for column in columns]
            elif key in ("strides", "before"):
                node[key] = self._fit([each.keys[key] for each in same])
            elif values.count(values[0]) == len(values):
                node[key] = values[0]
            else:
                return self._refuse(f"The {key} of a {first.op} depends on the batch size.", place)
        return node | (sample_axis(node["shape"]) if first.op == "random" else {})

    def _fit(self, lists: Sequence[Sequence[int]]) -> list[Any]:
        return [fit_integer(self._sizes, values) for values in zip(*lists, strict=True)]

    def _fit_stride(self, lengths_and_strides: Sequence[tuple[int, int]]) -> Any:
        telling = {stride for length, stride in lengths_and_strides if length > 1}
        return telling.pop() if len(telling) == 1 else fit_integer(self._sizes, [x for _, x in lengths_and_strides])

    def _refuse(self, text: str, place: Place) -> Json:
        self.problems.append(Problem(text, place))
        return {}


def _within_int(value: Any) -> Any:
    """Beyond 32 bits, a lone integer can only be a stand-in for infinity."""
    return max(-LARGEST_INT, min(value, LARGEST_INT))


def sample_axis(shape: list[Any]) -> Json:
    """Empty unless just one axis varies, as a multiple of the batch size."""
    varying = [(axis, length["n"]) for axis, length in enumerate(shape) if isinstance(length, dict)]
    return {"axis": varying[0][0]} if len(varying) == 1 and not varying[0][1][0] and not varying[0][1][2] else {}
