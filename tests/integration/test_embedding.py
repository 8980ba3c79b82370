"""Embedding tables, padding masks, tied weights, and the scores of sequences and pixels."""

import numpy as np
import pytest

from harness import stand_in
from jobs import job
from weights import assert_close, assert_same_bits

ROWS, STEPS = 50, 6
SYNCS = [
    (1, {"every": 3}),
    (2, {"every": 1}),
    (3, {"every": 4}),
    (2, {"every": 2, "shared_memory": False}),
    (3, {"average": "parameters", "every": 1}),
    (2, {"average": "parameters", "every": 4}),
]


def write_ids(tutti, shape=(STEPS,), samples=25, dtype="i4"):
    random = np.random.default_rng(0)
    ids = (random.zipf(1.3, (samples, *shape)) % 40).astype(dtype)
    labels = random.integers(3, size=samples)
    tutti.write_data(ids, labels)
    return ids, labels


def bag(pool="mean_over_time", **options):
    return [{"embedding": {"rows": ROWS, "width": 5} | options}, *([pool] if pool else []), {"linear": {"units": 3}}]


@pytest.mark.parametrize(("ranks", "sync"), SYNCS, ids=str)
def test_under_plain_sgd_a_sparse_table_trains_as_a_dense_one(tutti, ranks, sync):
    write_ids(tutti)
    pool = "flatten" if sync["every"] == 4 else "mean_over_time"
    sparse, dense = (
        tutti.train(job(model=bag(pool, sparse=sparse, padding_id=1), sync=sync, precision="fp64"), ranks=ranks)
        for sparse in (True, False)
    )
    assert_close(sparse.weights, dense.weights, 1e-11)
    assert not sparse.weights["0.weight"][1].any()


def test_a_table_alone_follows_sparse_adam_with_no_decay_or_clipping(tutti):
    ids, targets = np.array([[7, 7, 7, 7], [7, 3, 3, 9], [3, 0, 0, 0]]), np.array([1.0, -1, 2])
    tutti.write_data(ids, targets)
    table = np.random.default_rng(1).normal(size=(100_000, 1))
    config = job(
        {"batch_size": 2, "shuffle": False},
        model=[{"embedding": {"rows": len(table), "width": 1, "sparse": True}}, "mean_over_time"],
        loss="mse",
        precision="fp64",
        optimizer={"type": "adamw", "lr": 0.1, "eps": 0.01, "weight_decay": 0.5, "clip_norm": 1e-3},
        init=tutti.write_weights({"0.weight": table}),
    )
    got = tutti.train(config, ranks=2).weights

    mean, square = np.zeros_like(table), np.zeros_like(table)
    for step, rows in enumerate([[0, 1], [2]] * 2, 1):
        gradient, touched = np.zeros_like(table), np.unique(ids[rows])
        slope = 2 * (table[ids[rows]].mean(1) - targets[rows, None]) / len(rows) / 4
        np.add.at(gradient, ids[rows], slope[:, None])
        mean[touched] += 0.1 * (gradient - mean)[touched]
        square[touched] += 0.001 * (gradient**2 - square)[touched]
        table[touched] -= 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * (mean / (np.sqrt(square) + 0.01))[touched]
    assert_close(got, {"0.weight": table}, 1e-11)


@pytest.mark.parametrize(
    ("gpus", "sync"), [(2, {"every": 1}), (1, {"every": 3}), (2, {"average": "parameters", "every": 3})], ids=str
)
def test_the_cuda_module_on_the_host_steps_a_sparse_table_as_the_cpu_does(tutti, gpus, sync):
    write_ids(tutti)
    model = bag(sparse=True, padding_id=1, mask=True)
    config = job(model=model, sync=sync, precision="fp64", optimizer={"type": "adam", "lr": 0.01, "eps": 0.001})
    assert_close(tutti.train(config, ranks=2, env=stand_in(gpus)).weights, tutti.train(config, ranks=2).weights, 1e-11)


def test_initial_rows_are_normal_whichever_rank_draws_them(tutti):
    write_ids(tutti)
    config = job(model=bag(rows=120_001, sparse=True, padding_id=-1, init_std=0.5), optimizer={"type": "sgd", "lr": 0})
    weights = tutti.train(config).weights
    assert_same_bits(tutti.train(config, ranks=3).weights, weights)
    values = weights["0.weight"][:-1].ravel().astype("f8") / 0.5
    assert not weights["0.weight"][-1].any()
    assert [values.mean(), values.var(), (values**4).mean(), (values[1:] * values[:-1]).mean()] == pytest.approx(
        [0, 1, 3, 0], abs=0.03
    )


@pytest.mark.parametrize(
    ("shape", "pool", "dtype"), [((), None, "u1"), ((1,), "flatten", "f4"), ((2, 3), "flatten", ">i8")]
)
def test_a_sample_is_one_id_or_any_array_of_them(tutti, shape, pool, dtype):
    ids, labels = write_ids(tutti, shape, dtype=dtype)
    run = tutti.train(job({"validation": "train.h5"}, model=bag(pool), precision="fp64"))
    table, weight, bias = (
        run.weights[name] for name in sorted(run.weights, key=lambda name: (name[0], "bias" in name))
    )
    logits = table[ids.astype(int)].reshape(len(ids), -1) @ weight.T + bias
    loss = (np.logaddexp.reduce(logits, 1) - logits[np.arange(len(ids)), labels]).mean()
    assert run.column("loss", "validation")[-1] == pytest.approx(loss, rel=1e-12)


@pytest.mark.parametrize("head", [["mean_over_time"], ["last_step"], []], ids=str)
@pytest.mark.parametrize("source", ["ids", "values"])
def test_masked_padding_changes_nothing(tutti, source, head):
    random = np.random.default_rng(0)
    x = random.integers(1, ROWS, (12, 4)) if source == "ids" else random.normal(size=(12, 4, 2))
    y = random.integers(3, size=12 if head else (12, 4))
    first = (
        {"embedding": {"rows": ROWS, "width": 4, "padding_id": 0, "mask": True}} if source == "ids" else "mask_padding"
    )
    body = [{"lstm": {"units": 3, "bidirectional": True}}, {"attention": {"heads": 2}}]
    config = job({"validation": "train.h5"}, model=[first, *body, *head, {"linear": {"units": 3}}], precision="fp64")
    tutti.write_data(x, y)
    expected = tutti.train(config)

    def padded(array, fill):
        rows = [np.insert(row, [index % 5] * 3, fill, axis=0) for index, row in enumerate(array)]
        return np.stack(rows)

    tutti.write_data(padded(x, 0), y if head else padded(y, 2))
    run = tutti.train(config, ranks=2)
    assert_close(run.weights, expected.weights, 1e-11)
    assert run.column("accuracy", "validation") == expected.column("accuracy", "validation")


def test_a_mask_stays_in_its_branch(tutti):
    write_ids(tutti)
    plain, masked = ({"sequential": {"layers": bag(padding_id=1, mask=mask)[:2]}} for mask in (False, True))
    table = np.random.default_rng(0).normal(size=(ROWS, 5))
    init = tutti.write_weights({f"0.{branch}.0.0.weight": table for branch in range(2)})

    def score(*branches):
        model = [{"concat": {"branches": [[branch] for branch in branches]}}]
        config = job({"shuffle": False}, model=model, init=init, train={"iterations": 1})
        return tutti.train(config).column("score")

    assert score(masked, plain) != score(masked, masked)


def tied_model(**options):
    table = {"rows": ROWS, "width": 4, "name": "words"} | options
    return [{"embedding": table}, {"linear": {"units": ROWS, "bias": False, "tied_to": "words", "name": "head"}}]


@pytest.mark.parametrize("names", [["words"], ["head"], ["words", "head"]], ids=str)
def test_a_tied_table_gets_both_gradients_and_ignored_steps_none(tutti, names):
    random = np.random.default_rng(0)
    ids, targets = random.integers(ROWS, size=(2, 8, STEPS))
    targets[random.random(targets.shape) < 0.3] = -100
    tutti.write_data(ids, targets)
    table = random.normal(size=(ROWS, 4))
    config = job(
        {"validation": "train.h5"},
        model=tied_model(),
        loss={"type": "cross_entropy", "ignore_class": -100},
        precision="fp64",
        init=tutti.write_weights({f"{name}.weight": table for name in names}),
        train={"epochs": 1},
    )
    run = tutti.train(config, ranks=2)

    ids, targets = ids[targets >= 0], targets[targets >= 0]
    logits = table[ids] @ table.T
    slope = (np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)) - np.eye(ROWS)[targets]) / len(ids)
    gradient = slope.T @ table[ids]
    np.add.at(gradient, ids, slope @ table)
    assert_close(run.weights, {"words.weight": table - 0.1 * gradient}, 1e-11)
    validation = run.event("validation")
    assert validation["perplexity"] == pytest.approx(np.exp(validation["loss"]))


def test_tied_tensors_that_differ_are_refused(tutti):
    tutti.write_data(*np.ones((2, 8, STEPS), int))
    init = tutti.write_weights({"words.weight": np.ones((ROWS, 4)), "head.weight": np.zeros((ROWS, 4))})
    tutti.attempt(job(model=tied_model(), init=init)).assert_error("words.weight", "head.weight", "tied_to")


def test_mean_iou_covers_the_classes_that_occur_in_all_batches_and_ranks(tutti):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(11, 4, 3, 5)), random.choice([0, 1, 2, 255], (11, 3, 5))
    x[:, 3] = -9
    tutti.write_data(x, y)
    config = job(
        {"validation": "train.h5", "batch_size": 4},
        model=[{"conv2d": {"channels": 4, "kernel": 1, "bias": False}}],
        loss={"type": "cross_entropy", "ignore_class": 255},
        optimizer={"type": "sgd", "lr": 0},
        init=tutti.write_weights({"0.weight": np.eye(4).reshape(4, 4, 1, 1)}),
    )
    predicted, labels = x.argmax(1)[y != 255], y[y != 255]
    overlaps = [((predicted == c) & (labels == c)).sum() / ((predicted == c) | (labels == c)).sum() for c in range(3)]
    run = tutti.train(config, ranks=3)
    assert run.column("mean_iou", "validation") == pytest.approx([np.mean(overlaps)] * 2)
    assert "mean IoU" in run.result.stdout


@pytest.mark.parametrize(("value", "shown"), [(ROWS, "50"), (-1, "-1"), (2.5, "2.5"), (2.0**32 + 1, "4294967297")])
def test_an_id_that_names_no_row_is_refused(tutti, value, shown):
    ids, labels = write_ids(tutti, dtype="f8")
    ids[17, 2] = value
    tutti.write_data(ids, labels)
    config = job(model=bag(sparse=True, name="words"))
    tutti.attempt(config, ranks=2).assert_error("train.h5", "row 17", shown, "words")


@pytest.mark.parametrize(
    ("sections", "facts"),
    [
        ({"model": ["relu", *bag()]}, "embedding first"),
        ({"model": bag(padding_id=ROWS)}, "padding_id 49"),
        ({"model": bag(mask=True)}, "mask padding_id"),
        ({"model": bag(sparse=True), "optimizer": {"type": "rmsprop"}}, "rmsprop sparse"),
        ({"model": bag(), "data": {"input": {"dataset": "features", "mean": 3}}}, "ids mean"),
        ({"model": bag(), "data": {"input": {"dataset": "features", "std": "auto"}}}, "ids std"),
        ({"model": [bag(padding_id=0, mask=True)[0], {"linear": {"units": 1}}, "flatten"]}, "masked steps"),
        ({"model": tied_model(sparse=True)}, "sparse tied_to"),
        ({"model": tied_model(name="other")}, "tied_to words"),
        ({"model": tied_model(rows=60)}, "60 50"),
        ({"model": [{"concat": {"branches": [bag(), [{"linear": {"units": 2}}]]}}]}, "ids values"),
        (
            {
                "model": ["mask_padding", *bag()[1:]],
                "data": {"input": {"dataset": "features", "shape": [3, 2], "mean": 1}},
            },
            "mask_padding mean",
        ),
    ],
)
def test_a_model_that_cannot_use_its_ids_is_refused(tutti, sections, facts):
    write_ids(tutti)
    tutti.attempt(job(**sections)).assert_error(*facts.split())
