"""LSTMs and GRUs. From a zero state each layer is one node, and otherwise its steps are traced one by one."""

from typing import Any

import torch
from torch import Tensor

from .lowering.activations import log_sigmoid
from .nodes import Node, full, real
from .operators import tensors_in
from .pairs import is_zero, parts
from .shapes import concat, matmul, narrow, permute, reduce, reshape, select
from .tracer import Tracer


def unrolled(func: Any, *args: Any) -> Any:
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return func(*args)
    finally:
        torch._C._set_mkldnn_enabled(before)


def trace_layers(tracer: Tracer, func: Any, x: Tensor, state: Any, weights: list[Tensor], *options: Any) -> Any:
    has_bias, layers, dropout, training, bidirectional, batch_first = options
    directions = 1 + bidirectional
    per_layer = directions * (4 if has_bias else 2)
    with tracer.paused():
        from_zero = all(is_zero(parts(tracer.operand(tensor))[0]) for tensor in tensors_in(state))
    if not from_zero or len(weights) != layers * per_layer:
        return unrolled(func, x, state, weights, *options)
    x, finals = x.transpose(0, 1) if batch_first else x, []
    zeros = state[:directions] if func is torch.gru else [tensor[:directions] for tensor in state]
    for layer in range(layers):
        x = torch.dropout(x, dropout, training) if layer else x
        own = weights[layer * per_layer : (layer + 1) * per_layer]
        with tracer.paused():
            results = func(x, zeros, own, has_bias, 1, 0.0, training, bidirectional, False)
            source, *given = (parts(tracer.operand(tensor))[0] for tensor in (x, *own))
            if not has_bias:
                bias = full(0, given[0].shape[:1])
                given = [node for i in range(directions) for node in (*given[2 * i : 2 * i + 2], bias, bias)]
            nodes = _layer("gru" if func is torch.gru else "lstm", permute(source, (1, 0, 2)), given)
            for tensor, node in zip(results, nodes, strict=True):
                tracer.memory.bind(tensor, node)
        x = results[0]
        finals.append(results[1:])
    return x.transpose(0, 1) if batch_first else x, *(torch.cat(kind) for kind in zip(*finals, strict=True))


def _layer(cell: str, x: Node, weights: list[Node]) -> list[Node]:
    """The outputs with time first, and each kind of final state."""
    (samples, steps, _), units, directions = x.shape, weights[1].shape[1], len(weights) // 4
    y = Node("recurrent", (x, *weights), "float", (samples, steps, directions * units), cell=cell)
    hidden, memory = [], []
    for direction in range(directions):
        first, step = (steps - 1, -1) if direction else (0, 1)
        own = narrow(narrow(y, 2, direction * units, units), 1, first, steps, step)
        hidden.append(select(own, 1, steps - 1))
        if cell == "lstm":
            memory.append(
                _final_cell(narrow(x, 1, first, steps, step), own, *weights[4 * direction : 4 * direction + 4])
            )
    finals = [concat([reshape(node, (1, samples, units)) for node in kind], 0) for kind in (hidden, memory) if kind]
    return [permute(y, (1, 0, 2)), *finals]


def _final_cell(x: Node, y: Node, input_weight: Node, hidden_weight: Node, *biases: Node) -> Node:
    """The outputs give all gates at once. Each step's addition to the cell is then damped by the later forget gates."""
    samples, steps, units = y.shape
    previous = concat([full(0, (samples, 1, units)), narrow(y, 1, 0, steps - 1)], 1)
    products = [
        matmul(reshape(source, (samples * steps, source.shape[2])), permute(weight, (1, 0)), bias)
        for source, weight, bias in zip((x, previous), (input_weight, hidden_weight), biases, strict=True)
    ]
    gates = narrow(reshape(products[0] + products[1], (samples, steps, 4, units)), 1, steps - 1, steps, -1)
    forgetting = concat([full(0, (samples, 1, units)), narrow(log_sigmoid(select(gates, 2, 1)), 1, 0, steps - 1)], 1)
    kept = real("exp", Node("cumsum", (forgetting,), "float", forgetting.shape, axis=1))
    return reduce("sum", kept * real("sigmoid", select(gates, 2, 0)) * real("tanh", select(gates, 2, 2)), 1, keep=False)
