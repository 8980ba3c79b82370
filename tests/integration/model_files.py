"""Writes model files by hand, as docs/model-file.md describes them."""

import json
import math
import zlib
from dataclasses import dataclass

import numpy as np

import weights

N = np.polynomial.Polynomial([0, 1])  # the batch size


@dataclass(eq=False)
class Node:
    op: str
    inputs: tuple
    dtype: str
    shape: list
    keys: dict
    entry: dict = None  # in `fields` or `state`
    tensor: np.ndarray = None


def node(op, *inputs, shape=None, dtype=None, **keys):
    """By default, of its first input's shape and dtype."""
    dtype = dtype or (inputs[0].dtype if inputs else "float")
    return Node(op, inputs, dtype, list(inputs[0].shape if shape is None else shape), keys)


def field(name, sample=(), dtype="float", **keys):
    return Node("field", (), dtype, [N, *sample], {"name": name}, {"dtype": dtype, "shape": list(sample), **keys})


def stored(op, name, tensor, entry=None):
    dtype = "float" if tensor.dtype.kind == "f" else "int"
    return Node(op, (), dtype, list(tensor.shape), {"name": name, "module": name.rpartition(".")[0]}, entry, tensor)


def state(name, tensor, kind="parameter", **keys):
    return stored("state", name, tensor, {"kind": kind, "aliases": [], **keys})


def constant(name, tensor):
    return stored("constant", name, tensor)


def full(value, shape=(), dtype="float"):
    return node("full", shape=shape, dtype=dtype, value=value)


def view(x, shape, strides=None, offset=0):
    strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return node("view", x, shape=shape, strides=strides, offset=offset)


def total(x):
    return view(node("sum", x, shape=[1] * len(x.shape), dtype="float"), [])


def in_order(roots):
    """The roots and all that they derive from, each after its inputs, with its index."""
    order = {}

    def visit(each):
        if each not in order:
            for earlier in each.inputs:
                visit(earlier)
            order[each] = len(order)

    for root in roots:
        visit(root)
    return order


def graph(outputs=(), losses=(), updates=()):
    outputs, losses, updates = dict(outputs), dict(losses), dict(updates)
    order = in_order([*outputs.values(), *(part for pair in losses.values() for part in pair), *updates.values()])
    return {
        "nodes": [
            {"op": x.op, "inputs": [order[i] for i in x.inputs], "dtype": x.dtype, "shape": x.shape} | x.keys
            for x in order
        ],
        "outputs": [{"name": name, "node": order[y]} for name, y in outputs.items()],
        "losses": [{"name": name, "sum": order[a], "count": order[b]} for name, (a, b) in losses.items()],
        "updates": [{"state": name, "node": order[y]} for name, y in updates.items()],
    }


def as_formula(polynomial):
    terms = [int(term) if term.is_integer() else term for term in (*polynomial.coef.tolist(), 0.0, 0.0)]
    return {"n": terms[:3]}


@dataclass
class ModelFile:
    """A test may change the description or the tensors before it encodes them."""

    description: dict
    tensors: dict

    def first(self, op, graph_name="train"):
        return next(entry for entry in self.description["graphs"][graph_name]["nodes"] if entry["op"] == op)

    def encode(self, version="1"):
        header, payload = weights.split(self.tensors)
        text = json.dumps(self.description)
        header["__metadata__"] = {
            "tutti_model": version,
            "graph": text,
            "checksum": str(zlib.crc32(text.encode())),
            "tensor_checksums": json.dumps({name: zlib.crc32(x.tobytes()) for name, x in self.tensors.items()}),
        }
        return weights.join(header, payload)


def model_file(outputs, loss=None, training_loss=None, updates=(), others=(), metrics=None):
    """A loss is a sum and a count. The inputs are the outputs' fields. `others` are states that no node reads."""
    training_loss = training_loss or loss
    graphs = {"predict": graph(outputs), "train": graph(outputs, updates=updates)}
    if loss:
        graphs["evaluate"] = graph(losses={"error": loss})
        graphs["train"] = graph(losses={"error": training_loss}, updates=updates)
    if metrics:
        graphs["metrics"] = graph(losses=metrics)
    leaves = in_order([*outputs.values(), *(loss or ()), *(training_loss or ()), *dict(updates).values(), *others])

    def entries(op):
        return [{"name": x.keys["name"]} | x.entry for x in leaves if x.op == op]

    inputs = [x.keys["name"] for x in in_order(outputs.values()) if x.op == "field"]
    description = {"fields": entries("field"), "inputs": inputs, "state": entries("state"), "graphs": graphs}
    tensors = {x.keys["name"]: x.tensor for x in leaves if x.tensor is not None}
    return ModelFile(json.loads(json.dumps(description, default=as_formula)), tensors)
