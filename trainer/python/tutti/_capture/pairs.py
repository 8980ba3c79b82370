"""A complex tensor as two real nodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .nodes import Node, full
from .shapes import concat, reshape, row_major, view


class Pair(NamedTuple):
    re: Node
    im: Node

    def each(self, function: Callable[[Node], Node]) -> Pair:
        return Pair(function(self.re), function(self.im))

    def conjugate(self) -> Pair:
        return Pair(self.re, -self.im)

    def times(self, other: Pair, multiply: Callable[[Node, Node], Node] = Node.__mul__) -> Pair:
        """The complex form of any product of reals. A part that is known to be zero costs nothing."""
        if is_zero(other.im):
            return Pair(multiply(self.re, other.re), multiply(self.im, other.re))
        if is_zero(self.im):
            return Pair(multiply(self.re, other.re), multiply(self.re, other.im))
        return Pair(
            multiply(self.re, other.re) - multiply(self.im, other.im),
            multiply(self.re, other.im) + multiply(self.im, other.re),
        )


Value: TypeAlias = Node | Pair


def is_zero(x: Node) -> bool:
    return x.op == "full" and x.keys["value"] == 0


def as_pair(x: Value | complex) -> Pair:
    if isinstance(x, Pair):
        return x
    return Pair(x, full(0, x.shape)) if isinstance(x, Node) else Pair(full(x.real), full(x.imag))


def parts(x: Value) -> tuple[Node, ...]:
    return x if isinstance(x, Pair) else (x,)


def each(x: Value, function: Callable[[Node], Node]) -> Value:
    return x.each(function) if isinstance(x, Pair) else function(x)


def interleaved(x: Value) -> Node:
    """The form in memory and in the file: a last axis of 2."""
    return concat([reshape(part, (*part.shape, 1)) for part in x], -1) if isinstance(x, Pair) else x


def separated(x: Value) -> Pair:
    if isinstance(x, Pair):
        return x
    shape = x.shape[:-1] if x.shape[-1] == 2 else (x.size // 2,)
    strides = [2 * stride for stride in row_major(shape)]
    return Pair(view(x, shape, strides), view(x, shape, strides, 1))
