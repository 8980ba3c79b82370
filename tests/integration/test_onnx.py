"""ONNX Runtime gives what `tutti predict` writes, for every kind of layer."""

import json
import re
import shutil
import subprocess

import h5py
import numpy as np
import onnx
import pytest

from harness import PROGRAM
from jobs import CLASSES, MLP, classified, job
from weights import encode

ROWS, STEPS = 11, 6
RANDOM = np.random.default_rng(0)
# Padding at the end, at the start, in between, nowhere and everywhere.
REAL = np.array([[int(bit) for bit in row] for row in ("111000", "000111", "010110", "111111", "000000", "000001")])
REAL = np.concatenate([REAL, RANDOM.integers(2, size=(ROWS - len(REAL), STEPS))])
IDS = REAL * RANDOM.integers(1, 9, size=(ROWS, STEPS))
SERIES = np.where(REAL[..., None] == 1, RANDOM.normal(size=(ROWS, STEPS, 4)), -1).astype("f4")
SERIES[3, 2, :3] = -1


def layer(kind, **options):
    return {kind: options}


def values(*shape):
    return RANDOM.normal(size=(ROWS, *shape)).astype("f4")


def spatial(axes):
    conv, transposed = f"conv{axes}d", f"conv_transpose{axes}d"
    uneven = [3, 2, 1][:axes]
    branches = [
        [layer(f"max_pool{axes}d", kernel=3, stride=2, padding=1)],
        [layer(f"avg_pool{axes}d", kernel=uneven, stride=2, padding=[1, 1, 0][:axes]), "silu"],
        [layer(transposed, channels=6, kernel=2, stride=uneven, padding=1, output_padding=[2, 1, 0][:axes], groups=2)],
        [layer(transposed, channels=2, kernel=2, dilation=2, bias=False), layer("group_norm", groups=1, eps=0.1)],
        [layer("upsample", scale=uneven)],
        [layer("upsample", scale=uneven[::-1], mode="linear")],
        ["global_avg_pool"],
        ["global_max_pool", "batch_norm", layer("group_norm", groups=1)],
    ]
    model = [
        layer(conv, channels=4, kernel=uneven, stride=[1, 2, 1][:axes], padding=[2, 0, 1][:axes], dilation=2, groups=2),
        layer("batch_norm", eps=0.01),
        layer("residual", layers=[layer(conv, channels=4, kernel=1, bias=False), "relu"]),
        layer("group_norm", groups=2),
        layer("concat", branches=[[*branch, "flatten"] for branch in branches]),
    ]
    return values(2, *[5, 8, 3][:axes]), model


SEQUENCE_BRANCHES = [
    [layer("lstm", units=3), "flatten"],
    [layer("lstm", units=3, bidirectional=True, bias=False), layer("last_step", bidirectional=True)],
    [layer("gru", units=5, bidirectional=True), layer("lstm", units=2, bidirectional=True), "flatten"],
    [layer("gru", units=2, bias=False), "last_step"],
    [layer("attention", heads=2), "flatten"],
    [layer("attention", heads=4, causal=True, bias=False), "flatten"],
    [layer("position_embedding", steps=9), layer("layer_norm", bias=False, eps=0.1), "mean_over_time"],
    ["last_step"],
]
SEQUENCES = layer("concat", branches=SEQUENCE_BRANCHES)
TABLE = {"rows": 9, "width": 4, "name": "table"}
TIED = layer("linear", units=9, tied_to="table")
MODELS = {
    "joins": (
        values(5),
        [
            layer("linear", units=5, name="a"),
            layer("sigmoid", name="gate"),
            {"multiply": {"from": ["gate", "input", "a"], "name": "gated"}},
            {"add": {"from": ["gated", "a", "input"]}},
        ],
    ),
    "vectors": (
        values(5),
        [
            layer("repeat", times=2, layers=[layer("linear", units=7), "gelu", "dropout"]),
            layer("residual", layers=["tanh", "layer_norm"], shortcut=[layer("linear", units=7, bias=False)]),
            layer("leaky_relu", negative_slope=0.3),
            layer("scale", factor=1.2),
            layer("sequential", layers=[layer("gelu", approximate="tanh"), "sigmoid"]),
        ],
    ),
    **{f"{axes}d": spatial(axes) for axes in (1, 2, 3)},
    "shapes": (
        values(2, 3, 4),
        [
            layer("transpose", axes=[2, 1, 0]),
            layer("conv2d", channels=5, kernel=1),
            layer("concat", branches=[[], ["tanh"]], axis=-1),
            layer("transpose", axes=[0, 2, 1]),
            layer("conv2d", channels=6, kernel=1),
            layer("reshape", shape=[6, -1]),
            "transpose",
            layer("linear", units=4),
            "transpose",
            layer("conv1d", channels=3, kernel=1),
            layer("reshape", shape=[2, 1, 3, 6]),
            layer("transpose", axes=[3, 1, 0, 2]),
            layer("conv3d", channels=2, kernel=1),
        ],
    ),
    "sequences": (SERIES, [SEQUENCES]),
    "masked-values": (SERIES, [layer("mask_padding", value=-1), SEQUENCES]),
    "masked-ids": (IDS, [layer("embedding", **TABLE, padding_id=0, mask=True, sparse=True), SEQUENCES]),
    "tied": (IDS, [layer("embedding", **TABLE), "position_embedding", "layer_norm", TIED]),
    "one-id": (IDS[:, 2], [layer("embedding", **TABLE), TIED]),
}


@pytest.fixture(scope="module", autouse=True)
def _needs_the_module():
    if not [path for folder in (".", "../lib/tutti") for path in (PROGRAM.parent / folder).glob("libtutti_onnx.so")]:
        pytest.skip("built without ONNX")


def regression(tutti, x, model, targets=None, data=None, **sections):
    """A run on random targets of the model's own output shape. Its weights are then all made random."""
    config = job(data, model=model, loss="mse", optimizer={"type": "sgd", "lr": 0}, train={"iterations": 1}) | sections
    if targets is None:
        tutti.write_data(x, np.zeros(len(x)))
        tutti.write_job(config)
        shape = re.search(r"gives samples of shape (\[.*?\])", tutti("summary", "job.yaml").stderr)[1]
        targets = np.zeros((len(x), *json.loads(shape)))
    tutti.write_data(x, targets)
    run, random = tutti.train(config | {"output": "run"}), np.random.default_rng(1)
    scaled = {name: value + random.uniform(-0.2, 0.2, value.shape) for name, value in run.weights.items()}
    tutti.write("run/model.safetensors", encode(scaled))


def assert_predicts_alike(tutti, x, *flags):
    onnxruntime = pytest.importorskip("onnxruntime", reason="run tests/fetch-python-tools.sh")
    tutti("predict", "run", "--data", "train.h5", "--out", "out.h5", *flags).assert_done()
    (tutti.folder / "train.h5").unlink()
    tutti("export", "run", "--onnx", "model.onnx", *flags).assert_done()
    model = onnx.load(str(tutti.folder / "model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    with h5py.File(tutti.folder / "out.h5") as file:
        expected = file["predictions"][()]
    assert expected.std(0).max() > 0.01
    assert session.get_inputs()[0].shape == ["batch", *x.shape[1:]]
    assert session.get_outputs()[0].shape == ["batch", *expected.shape[1:]]
    for rows in (slice(None), slice(2, 3), slice(4, 6)):
        (got,) = session.run(["predictions"], {"input": x[rows]})
        np.testing.assert_allclose(got, expected[rows], rtol=1e-5, atol=1e-4, equal_nan=False)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_layers(tutti, name):
    regression(tutti, *MODELS[name])
    model = assert_predicts_alike(tutti, MODELS[name][0])
    if name == "tied":
        assert [tensor.name for tensor in model.graph.initializer if np.prod(tensor.dims) == 36] == ["table.weight"]


def test_the_models_cover_every_kind_of_layer(tutti):
    tutti.write_data(*classified())
    kinds = tutti.attempt(job(model=["unknown"])).stderr.split("The choices are: ")[1].strip().split(", ")
    text = json.dumps([model for _, model in MODELS.values()])
    assert len(kinds) > 30
    assert [kind for kind in kinds if f'"{kind}"' not in text] == []


@pytest.mark.parametrize(("precision", "fill"), [("fp32", 0.5), ("bf16", 0.5), ("fp64", 0.5), ("fp32", "mean")])
def test_the_normalisation_is_included(tutti, precision, fill):
    x = (values(3, 4, 3) * [[[1]], [[50]], [[0.01]]] + [[[0]], [[-20]], [[3000.1]]]).astype("f4")
    x[0, 0, 1, 2] = np.nan
    auto = {"mean": "auto", "std": "auto"}
    data = {"input": {"dataset": "features", "fill": fill} | auto, "target": {"dataset": "labels"} | auto}
    targets = values(2, 4, 3) * [[[10]], [[0.1]]] + [[[-5]], [[40]]]
    regression(tutti, x, [layer("conv2d", channels=2, kernel=1)], targets, data, precision=precision)
    assert_predicts_alike(tutti, x)


def test_a_checkpoint_of_a_frozen_classifier_with_class_names(tutti):
    names = ['"cat"', "dög", "eel"]
    x = RANDOM.integers(256, size=(ROWS, 5), dtype=np.uint8)
    tutti.write_data(x, np.array([names[row % CLASSES] for row in range(ROWS)], h5py.string_dtype()))
    tutti.train(job({"input": {"dataset": "features", "mean": 100, "std": 70}}, freeze=["0"], output="run"))
    model = assert_predicts_alike(tutti, x.astype("f4"), "--checkpoint", "latest")
    assert {entry.key: json.loads(entry.value) for entry in model.metadata_props} == {"classes": names}


def test_bad_input_leaves_nothing_behind(tutti):
    tutti.write_data(*classified())
    start = tutti.train(job(model=MLP, precision="fp64", output="run")).weights
    tutti.write("taken.onnx", "mine")
    before = sorted(tutti.folder.rglob("*"))
    tutti("export", ".", "--onnx", "model.onnx", ranks=2).assert_error("run.yaml")
    tutti("export", "run").assert_error("--onnx")
    tutti("export", "run", "--onnx", "taken.onnx").assert_error("taken.onnx", "--overwrite")
    tutti("export", "run", "--onnx", "run", "--overwrite").assert_error("folder")
    for own in ("model.safetensors", "run.yaml"):
        tutti("export", "run", "--onnx", f"run/{own}", "--overwrite").assert_error(own, "the run's own files")
    tutti("export", "run", "--onnx", "nowhere/model.onnx").assert_error("nowhere")
    for content, fact in ((encode(start)[:-8], "damaged"), (encode(start | {"2.bias": np.full(3, 1e39)}), "2.bias")):
        tutti.write("run/model.safetensors", content)
        tutti("export", "run", "--onnx", "taken.onnx", "--overwrite").assert_error(fact)
    assert sorted(tutti.folder.rglob("*")) == before
    assert (tutti.folder / "taken.onnx").read_text() == "mine"

    tutti.write("run/model.safetensors", encode(start))
    tutti("export", "run", "--onnx", "taken.onnx", "--overwrite", ranks=2).assert_done()
    onnx.checker.check_model(str(tutti.folder / "taken.onnx"))


def test_only_the_module_needs_onnx_and_protobuf():
    if not shutil.which("ldd"):
        pytest.skip("there is no ldd")
    libraries = subprocess.run(["ldd", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert "libc" in libraries
    assert re.findall(r"lib(?:onnx|protobuf)\S*", libraries) == []
