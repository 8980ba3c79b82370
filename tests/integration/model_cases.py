"""Each op of the model file in small uses. As a program, it writes them into a folder as seeds for the fuzzer."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

from model_files import N, constant, field, full, in_order, model_file, node, state, total, view

RANDOM = np.random.default_rng(0)
NAMES = (f"layer{index}.weight" for index in itertools.count())


def weight(*shape, kind="parameter"):
    return state(next(NAMES), RANDOM.uniform(-0.7, 0.7, shape).astype("f4"), kind)


def samples(rows):
    """The values of `x` lie in (-1, 1)."""
    random = np.random.default_rng(1)
    return {
        "x": random.uniform(-0.95, 0.95, (rows, 4, 6)).astype("f4"),
        "ids": random.integers(5, size=(rows, 6)),
        "flag": random.integers(2, size=(rows, 6)),
        "number": random.normal(size=rows).astype("f4"),
    }


X = node("multiply", field("x", [4, 6]), state("gain", np.ones((), "f4")))
IDS = field("ids", [6], "int", range=[0, 5])
FLAG = field("flag", [6], "bool")
NUMBER = field("number")
ROW = view(X, [N, 6], [24, 1])
WIDE = node("multiply", X, full(4))
POSITIVE = node("add", X, full(2))
SIGNED_IDS = node("subtract", IDS, full(2, dtype="int"))
LARGE_IDS = node("add", IDS, full(2**24 + 1, dtype="int"))
HOLES = node("where", FLAG, ROW, full("-inf"), dtype="float")
INDEX = view(IDS, [N, 1, 6])


def functions():
    plain = "negate abs sign floor ceil round trunc exp expm1 sin cos atan sinh cosh asinh erf erfc"
    cases = {name: node(name, WIDE) for name in f"{plain} relu gelu tanh_gelu silu tanh sigmoid".split()}
    cases |= {name: node(name, X) for name in ("tan", "asin", "acos", "atanh", "log1p")}
    cases |= {name: node(name, POSITIVE) for name in ("sqrt", "log", "acosh")}
    tiny, divisor = node("multiply", X, full(1e-9)), node("add", IDS, full(1, dtype="int"))
    cases |= {f"tiny {name}": node("divide", node(name, tiny), full(1e-9)) for name in ("expm1", "log1p")}
    for name in ("add", "subtract", "multiply", "divide", "fmod", "maximum", "minimum"):
        cases[name] = node(name, WIDE, view(POSITIVE, [N, 1, 6], [24, 0, 1]))
        cases[f"int {name}"] = node(name, node("multiply", SIGNED_IDS, full(7, dtype="int")), divisor)
    for name in ("equal", "less", "less_equal"):
        cases[name] = node(name, node("round", WIDE), INDEX, dtype="bool")
        cases[f"large {name}"] = node(name, LARGE_IDS, full(2**24 + 3, dtype="int"), dtype="bool")
    cases |= {f"int {name}": node(name, SIGNED_IDS) for name in ("negate", "abs", "sign", "floor", "relu")}
    return cases | {
        "pow": node("pow", POSITIVE, WIDE),
        "int pow": node("pow", SIGNED_IDS, full(3, dtype="int")),
        "large divide": node("fmod", node("divide", LARGE_IDS, full(1, dtype="int")), full(8, dtype="int")),
        "atan2": node("atan2", node("round", WIDE), view(SIGNED_IDS, [N, 1, 6])),
        "and": node("minimum", FLAG, node("cast", IDS, dtype="bool")),
        "where": HOLES,
        "bool where": node("where", IDS, FLAG, full(True, dtype="bool"), dtype="bool"),
        "cast": node("cast", WIDE, dtype="int"),
        "detach": node("detach", X),
        "larger than its inputs": node("exp", view(NUMBER, [N, 1]), shape=[N, 3]),
    }


def views():
    """These are slices, reshapes, transposes and repeats."""
    steps_first = view(X, [4, N, 6], [6, 24, 1])
    pairs = node("subtract", view(NUMBER, [N, N], [1, 0]), view(NUMBER, [N, N], [0, 1]))
    return {
        "flattened": view(X, [N, 24]),
        "transposed": view(X, [N, 6, 4], [24, 1, 6]),
        "heads": view(X, [N, 2, 4, 3], [24, 3, 6, 1]),
        "sliced": view(X, [N, 2, 2], [24, 12, 3], 7),
        "selected": view(X, [N], [24], 23),
        "reversed": view(X, [N, 4, 3], [24, -6, -2], 22),
        "diagonal": view(X, [N, 4], [24, 7], 1),
        "repeated": view(FLAG, [N, 2, 6, 3], [6, 0, 1, 0]),
        "batch inside": view(steps_first, [N, 3, 6], [6, 6 * N, 1], 6 * N),
        "batch reversed": view(X, [N, 24], [-24, 1], 24 * (N - 1)),
        "batch squared": node("max", view(pairs, [N, N], [1, N]), shape=[N, 1]),
        "first sample": view(X, [N, 1, 6], [0, 0, 1], 6),
    }


def others():
    longer = node("pad", ROW, shape=[2 * N + 1, 9], before=[N, 2])
    extremes = node("where", SIGNED_IDS, full("inf"), full("nan"), dtype="float")
    ties = node("where", FLAG, node("round", ROW), extremes, dtype="float")
    table = weight(5, 3, kind="table")
    cases = {
        "windows": view(X, [N, 4, 4, 3], [24, 6, 1, 1]),
        "across samples": view(X, [N, 5], [19, 1]),
        "constant": node("multiply", X, constant("c0", np.linspace(-1, 1, 6, dtype="f4"))),
        "int constant": node("add", IDS, constant("c1", np.arange(6))),
        "named like a field": node("multiply", ROW, state("ids", np.arange(6), "buffer")),
        "mask": node("add", ROW, state("mask", np.array([0, -np.inf] * 3, "f4"), "buffer", saved=False)),
        "full": node("multiply", NUMBER, full({"n": [1, 2, 3], "power": -0.5}, [N])),
        "int full": node("add", IDS, full(3 * N + 1, dtype="int")),
        "iota": node("add", X, node("iota", shape=[N, 4, 6], dtype="int", strides=[2, 0, -N], offset=N * N)),
        "overwrite": node("overwrite", X, node("exp", view(X, [N, 2, 3], [24, 3, 1])), strides=[24, 1, 6], offset=2),
        "concat": node("concat", X, INDEX, X, shape=[N, 9, 6], axis=1),
        "pad": view(longer, [N, 18], [9, 1], 9 * N),
        "bool pad": node("pad", FLAG, shape=[N, 8], before=[0, 1]),
        "cumsum": node("cumsum", X, axis=1),
        "bool cumsum": node("cumsum", FLAG, axis=0, dtype="int"),
        "argsort": node("argsort", ties, dtype="int", axis=1, descending=False),
        "descending argsort": node("argsort", ties, dtype="int", axis=1, descending=True),
        "int argsort": node("argsort", LARGE_IDS, axis=0, descending=True),
        "gather": node("gather", X, INDEX, axis=2),
        "gather of rows": node("gather", weight(5, 3), view(IDS, [N, 1], [6, 0]), shape=[N, 3], axis=0),
        "lookup": node("lookup", table, IDS, shape=[N, 6, 3], padding=0),
        "softmax": node("softmax", WIDE, axis=1, safe=False),
        "safe softmax": node("softmax", view(HOLES, [N, 3, 2]), axis=2, safe=True),
        "matmul": node("matmul", ROW, view(weight(3, 6), [6, 3], [1, 6]), weight(3), shape=[N, 3], exact=False),
        "batched matmul": node("matmul", X, view(X, [N, 6, 4], [24, 1, 6]), shape=[N, 4, 4], exact=True),
        "transform": node("transform", X, weight(4, 3), shape=[N, 3, 6], axis=1),
        "layer_norm": node("layer_norm", X, weight(6), weight(6), eps=0.01),
        "group_norm": node("group_norm", X, weight(4), weight(4), groups=2, eps=0.01),
    }
    for combine in ("sum", "max", "min"):
        cases[combine] = node(combine, X, shape=[N, 1, 6])
        cases[f"bool {combine}"] = node(combine, FLAG, shape=[N, 1], dtype="int" if combine == "sum" else "bool")
        values = X if combine == "sum" else node("detach", X)
        cases[f"scatter {combine}"] = node("scatter", values, INDEX, shape=[N, 4, 5], axis=2, combine=combine)
        for x in (SIGNED_IDS, FLAG):
            cases[f"{x.dtype} scatter {combine}"] = node("scatter", x, IDS, shape=[N, 5], axis=1, combine=combine)
    return cases


def windows():
    cases = {}
    for axes, lengths in enumerate(([6], [3, 4], [2, 2, 3]), 1):
        x = view(X, [N, 24 // np.prod(lengths).item(), *lengths])
        channels, ones, twos = x.shape[1], [1] * axes, [2] * axes
        window = {"stride": twos, "padding": ones, "dilation": ones}
        halved = [length // 2 + 1 for length in lengths]
        for name in ("max_pool", "average_pool"):
            cases[f"{name}{axes}"] = node(name, x, shape=[N, channels, *halved], kernel=twos, **window)
        filters = weight(6, channels // 2, *twos)
        cases[f"convolution{axes}"] = node(
            "convolution", x, filters, weight(6), shape=[N, 6, *halved], groups=2, transposed=False, **window
        )
        window |= {"dilation": twos, "output_padding": ones, "groups": 2, "transposed": True}
        shape = [N, 6, *(2 * length for length in lengths)]
        cases[f"transposed{axes}"] = node("convolution", x, weight(channels, 3, *twos), shape=shape, **window)
    return cases


def sequences():
    q, grouped, fewer = view(WIDE, [N, 4, 2, 3]), view(X, [N, 2, 4, 3]), view(X, [N, 4, 3, 2])
    mask = view(HOLES, [N, 1, 2, 2], [6, 0, 2, 1])
    cases = {
        "attention": node("attention", q, q, q, scale=0.3, causal=False),
        "causal attention": node("attention", q, grouped, grouped, scale=0.5, causal=True),
        "masked attention": node("attention", q, q, node("sin", q), mask, scale=1, causal=True),
        "narrow attention": node("attention", fewer, fewer, view(X, [N, 4, 3, 1]), shape=[N, 4, 3, 1], scale=1),
    }
    for (cell, gates), directions in itertools.product((("lstm", 12), ("gru", 9)), (1, 2)):
        shapes = [(gates, 6), (gates, 3), (gates,), (gates,)] * directions
        parts = [weight(*shape) for shape in shapes]
        cases[f"{cell}{directions}"] = node("recurrent", X, *parts, shape=[N, 4, 3 * directions], cell=cell)
    return cases


VIEWS = views()
EXPORTED = functions() | VIEWS | others() | windows() | sequences()
STATISTICS = [state(name, np.ones(4, "f4"), "statistic") for name in ("mean", "variance")]
WITHOUT_ONNX_FORM = {
    "lgamma": node("lgamma", POSITIVE, module="head.odd"),
    "digamma": node("digamma", POSITIVE, module="head.odd"),
    "random": node("add", X, node("random", shape=X.shape, distribution="normal", key=0, axis=0, module="head.odd")),
}
NORMED = node("batch_norm", X, weight(4), weight(4), eps=0.01, momentum=0.1, mean="mean", variance="variance")


def ops_in(cases):
    return {each.op for each in in_order(cases.values())}


def write_seeds(folder):
    """A seed is a description, with each tensor's dtype and shape under `tensors`."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [model_file({"y": y}, (total(y), full(N))) for y in (EXPORTED | WITHOUT_ONNX_FORM).values()]
    halved = {"mean": node("multiply", STATISTICS[0], full(0.5))}
    files += [model_file({"y": X}, (total(X), full(N)), (total(NORMED), full(N)), others=STATISTICS)]
    files += [model_file({"y": X}, updates=halved)]
    for index, file in enumerate(files):
        tensors = {name: ["F32" if x.dtype.kind == "f" else "I64", x.shape] for name, x in file.tensors.items()}
        (folder / f"seed-{index}").write_text(json.dumps(file.description | {"tensors": tensors}))


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
