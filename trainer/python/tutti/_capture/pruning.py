"""Finds the few modes of a Fourier transform that matter.

A neural operator reads a corner of a spectrum, and transforms back a tensor that is mostly zeros. Moving numbered
values through the views, joins and writes between the transform and the arithmetic shows which modes those are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from .nodes import Node, full
from .pairs import Pair, is_zero
from .shapes import concat, narrow, replaced, view

Modes: TypeAlias = dict[int, Tensor]  # the places that matter, for some axes

_MOST_MODES, _LARGEST_SHARE = 128, 0.75
_DEEPEST, _MOST_CUTS = 24, 12
_ZERO = -1


class Spectrum(NamedTuple):
    """Marks a transform's result."""

    axes: Sequence[int]
    only: Callable[[Modes], Node]  # computes it at some modes only


class _Irregular(Exception):
    pass


def _only_moves(node: Node) -> bool:
    return node.op in ("concat", "overwrite", "pad") or (
        node.op == "view" and min(node.keys["strides"], default=0) >= 0
    )


def _is_zeros(node: Node) -> bool:
    return is_zero(node) or node.op == "pad"


def _is_spectrum(node: Node) -> bool:
    return node.spectrum is not None


class _Numbering:
    """Numbers the values of the nodes that a result is put together from.

    It looks only as far back as `is_goal` lies.
    """

    def __init__(self, is_goal: Callable[[Node], bool]) -> None:
        self.sources: list[Node] = []
        self._is_goal, self._starts = is_goal, [0]
        self._leads: dict[Node, bool] = {}
        self._numbers: dict[Node, Tensor] = {}

    def leads_to_goal(self, node: Node, depth: int = 0) -> bool:
        if node not in self._leads:
            inputs = node.inputs if _only_moves(node) and depth < _DEEPEST else ()
            found = [self.leads_to_goal(x, depth + 1) for x in inputs]
            self._leads[node] = self._is_goal(node) or any(found)
        return self._leads[node]

    def numbers(self, node: Node) -> Tensor:
        if node not in self._numbers:
            self._numbers[node] = self._number(node).contiguous()
        return self._numbers[node]

    def _number(self, node: Node) -> Tensor:
        if is_zero(node):
            return torch.full(node.shape, _ZERO)
        if not _only_moves(node) or _is_spectrum(node) or not self.leads_to_goal(node):
            return self.add_source(node)
        first, *others = map(self.numbers, node.inputs)
        if node.op == "concat":
            return torch.cat([first, *others], node.keys["axis"])
        if node.op == "view":
            return first.as_strided(node.shape, node.keys["strides"], node.keys["offset"]).clone()
        if node.op == "overwrite":
            result = first.clone()
            result.as_strided(others[0].shape, node.keys["strides"], node.keys["offset"]).copy_(others[0])
        else:
            result = torch.full(node.shape, _ZERO)
            result[tuple(slice(at, at + n) for at, n in zip(node.keys["before"], first.shape, strict=True))] = first
        return result

    def add_source(self, node: Node) -> Tensor:
        self.sources.append(node)
        self._starts.append(self._starts[-1] + node.size)
        return torch.arange(*self._starts[-2:]).view(node.shape)

    def assemble(self, numbers: Tensor, cuts: int = 0) -> Node:
        """The numbered values, as a few views joined together."""
        owners = torch.bucketize(numbers.contiguous(), torch.tensor(self._starts), right=True) - 1
        for axis, length in enumerate(numbers.shape):
            lines, whose = (x.movedim(axis, 0).reshape(length, -1) for x in (numbers, owners))
            steps = lines.diff(dim=0)
            breaks = ((steps != steps[:1]) | (whose[1:] != whose[:1])).any(1).nonzero()
            if len(breaks):
                if cuts == _MOST_CUTS:
                    raise _Irregular
                halves = numbers.tensor_split([int(breaks[0]) + 1], axis)
                return concat([self.assemble(half, cuts + 1) for half in halves], axis)
        owner, first = int(owners.flatten()[0]), int(numbers.flatten()[0])
        if owner < 0:
            return full(0, numbers.shape)
        steps = [numbers.diff(dim=axis).unique() for axis in range(numbers.dim())]
        if any(len(step) > 1 for step in steps):
            raise _Irregular
        return view(
            self.sources[owner], numbers.shape, [int(step.sum()) for step in steps], first - self._starts[owner]
        )


def _few(used: Tensor, axes: Sequence[int]) -> Modes:
    found = {axis: used.movedim(axis, 0).reshape(used.shape[axis], -1).any(1).nonzero()[:, 0] for axis in axes}
    return {
        axis: at for axis, at in found.items() if 0 < len(at) <= min(_MOST_MODES, _LARGEST_SHARE * used.shape[axis])
    }


def _at(values: Tensor, modes: Modes) -> Tensor:
    for axis, places in modes.items():
        values = values.index_select(axis, places)
    return values


def with_needed_modes(part: Node) -> Node:
    """If the node is a small part of a spectrum, the same values from a transform that computes only those."""
    if part.op != "view" or part.size > _LARGEST_SHARE * part.inputs[0].size:
        return part
    numbering = _Numbering(_is_spectrum)
    if not numbering.leads_to_goal(part):
        return part
    numbers = numbering.numbers(part)
    if (
        len(numbering.sources) != 1
        or not _is_spectrum(source := numbering.sources[0])
        or bool((numbers == _ZERO).any())
    ):
        return part
    used = torch.zeros(source.size, dtype=torch.bool).index_fill_(0, numbers.flatten(), True)
    modes = _few(used.view(source.shape), source.spectrum.axes)
    if not modes:
        return part
    kept = _at(torch.arange(source.size).view(source.shape), modes).flatten()
    renumbered = torch.zeros(source.size, dtype=torch.long)
    renumbered[kept] = numbering.add_source(source.spectrum.only(modes)).flatten()
    try:
        return numbering.assemble(renumbered[numbers])
    except _Irregular:
        return part


def without_zeros(z: Pair) -> tuple[Pair, Modes]:
    """z without the slices that are known to be zero, and the places of those that stay."""
    numbering = _Numbering(_is_zeros)
    if not all(map(numbering.leads_to_goal, z)):
        return z, {}
    re, im = map(numbering.numbers, z)
    modes = _few((re != _ZERO) | (im != _ZERO), range(z.re.rank))
    try:
        return Pair(numbering.assemble(_at(re, modes)), numbering.assemble(_at(im, modes))) if modes else z, modes
    except _Irregular:
        return z, {}


def with_zeros(x: Node, modes: Modes, shape: Sequence[int]) -> Node:
    """Puts the slices of x back in their places."""
    for axis, places in modes.items():
        is_kept = torch.zeros(shape[axis], dtype=torch.bool).index_fill_(0, places, True)
        pieces, taken = [], 0
        for kept, length in zip(*(y.tolist() for y in is_kept.unique_consecutive(return_counts=True)), strict=True):
            pieces.append(narrow(x, axis, taken, length) if kept else full(0, replaced(x.shape, axis, length)))
            taken += length * kept
        x = concat(pieces, axis)
    return x
