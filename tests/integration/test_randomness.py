"""Sample order, dropout and initial weights depend on the seed and on nothing else."""

import numpy as np
import pytest

from harness import Run, Tutti
from jobs import CONVNET, IMAGE, classified, job
from weights import assert_close, assert_same_bits

FROZEN = {"type": "sgd", "lr": 0}
ONE_EACH = {"batch_size": None, "batch_size_per_rank": 1}


def convnet(data=None, **sections):
    optimizer = {"type": "sgd", "lr": 0.05, "momentum": 0.9}
    return job({"batch_size": 10} | (data or {}), **{"model": CONVNET, "optimizer": optimizer} | sections)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    tutti = Tutti(tmp_path_factory.mktemp("images"))
    tutti.write_data(*classified(41, IMAGE))
    tutti.write_data(*classified(13, IMAGE, seed=1), name="test.h5")
    return tutti


@pytest.fixture(scope="module")
def baseline(images):
    return images.train(convnet())


def probe(tutti, features, labels, weight, ranks, before=(), data=None, **sections):
    """Scores by iteration and rank. With a frozen model and one sample a rank, each identifies what that rank saw."""
    tutti.write_data(features, labels)
    model = [*before, {"linear": {"units": 1, "bias": False, "name": "probe"}}]
    init = tutti.write_weights({"probe.weight": weight[None]})
    config = job(ONE_EACH | (data or {}), model=model, loss="mae", optimizer=FROZEN, init=init, **sections)
    run = tutti.train(config, ranks=ranks)
    return np.transpose([run.column("score", rank=rank) for rank in range(ranks)])


def orders(tutti, ranks=1, **sections):
    rows = np.arange(30.0)[:, None]
    # The score is the row number only while inputs and targets stay paired.
    scores = probe(tutti, 3 * rows, 2 * rows, np.ones(1), ranks, train={"epochs": 4}, **sections)
    return scores.round(3).reshape(4, 30).tolist()


def test_each_epoch_has_a_new_order_with_every_sample_once(tutti):
    epochs = orders(tutti)
    assert [sorted(epoch) for epoch in epochs] == [list(range(30))] * 4
    assert len({tuple(epoch) for epoch in [*epochs, range(30)]}) == 5
    assert orders(tutti, ranks=2) == epochs
    assert orders(tutti, seed=1) != epochs


def test_unshuffled_epochs_follow_the_file(tutti):
    assert orders(tutti, data={"shuffle": False}) == [list(range(30))] * 4


def test_dropout_differs_between_identical_samples(tutti):
    weight = np.random.default_rng(0).uniform(1, 2, 256)
    scores = probe(tutti, np.ones((4, 256)), np.zeros((4, 1)), weight, 2, ["dropout"], precision="fp64")
    assert len(np.unique(scores)) == scores.size == 8


def test_dropout_drops_its_rate_and_scales_the_rest(tutti):
    layers = [{"dropout": {"rate": 0.25}}]
    scores = probe(tutti, np.ones((400, 1)), np.zeros((400, 1)), np.ones(1), 1, layers, {"validation": "train.h5"})
    assert np.unique(scores) == pytest.approx([0, 4 / 3], rel=1e-5)
    assert (scores == 0).mean() == pytest.approx(0.25, abs=0.07)


def test_dropout_is_off_in_validation(tutti):
    tutti.write_data(*classified())
    model = ["dropout", {"linear": {"units": 3, "name": "head"}}]
    config = job({"validation": "train.h5"}, optimizer=FROZEN)
    config["init"] = tutti.write_weights({"head.weight": classified(3)[0], "head.bias": np.zeros(3)})
    losses = [tutti.train(config | {"model": layers}).column("loss", "validation") for layers in (model, model[1:])]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_rank_count_gives_the_same_weights(images, baseline, ranks):
    assert_close(images.train(convnet(), ranks=ranks).weights, baseline.weights, 2e-5)


def test_any_rank_count_gives_the_same_weights_in_fp64_windows(images):
    config = convnet(precision="fp64", sync={"every": 3})
    assert_close(images.train(config, ranks=3).weights, images.train(config).weights, 1e-11)


@pytest.mark.parametrize(
    "env",
    [
        {"OMP_NUM_THREADS": "1"},
        {"OMP_NUM_THREADS": "2"},
        {"TUTTI_VECTOR_LEVEL": "avx2"},
        {"TUTTI_VECTOR_LEVEL": "baseline"},
    ],
    ids=str,
)
def test_threads_and_vector_level_change_only_rounding(images, baseline, env):
    assert_close(images.train(convnet(), env=env).weights, baseline.weights, 2e-5)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_same_run_gives_the_same_bits(images, ranks):
    first, second = (images.train(convnet(), ranks=ranks) for _ in range(2))
    assert_same_bits(first.weights, second.weights)


def test_another_seed_gives_other_weights(images, baseline):
    other = images.train(convnet(seed=1)).weights
    assert [name for name, value in baseline.weights.items() if np.allclose(other[name], value, atol=1e-3)] == []


@pytest.mark.parametrize("prefetch", [1, 50])
def test_prefetch_does_not_change_the_result(images, baseline, prefetch):
    assert_same_bits(images.train(convnet({"prefetch": prefetch})).weights, baseline.weights)


@pytest.mark.parametrize(("ranks", "average"), [(1, "gradients"), (2, "parameters")])
def test_validation_does_not_change_the_result(images, ranks, average):
    # Epochs of five iterations end inside these windows.
    sections = {"model": ["batch_norm", *CONVNET], "sync": {"average": average, "every": 3}}
    scored, plain = (images.train(convnet({"validation": name}, **sections), ranks=ranks) for name in ("test.h5", None))
    assert scored.column("iteration", "validation") == [6, 10]
    assert_same_bits(scored.weights, plain.weights)


def test_the_written_run_file_repeats_the_run(images):
    block = {"residual": {"layers": [{"repeat": {"times": 2, "layers": ["batch_norm", "tanh"]}}], "name": "block"}}
    config = convnet(
        {"validation": "test.h5", "input": {"dataset": "features", "mean": [0.1, 1 / 3, -0.2], "std": 1.7}},
        model=[block, *CONVNET],
        loss={"type": "cross_entropy", "label_smoothing": 0.1, "class_weights": [1, 2, 1 / 7]},
        optimizer={"type": "adamw", "lr": 0.01 / 3, "weight_decay": 0.1, "no_decay": ["norms"], "clip_norm": 0.5},
        schedule={"type": "cosine", "warmup": 2},
        precision="fp64",
    )
    first = images.train(config, "--set", "seed=7")
    result = images("train", first.output / "run.yaml", "--set", "output=again").assert_done()
    second = Run(result, images.folder / "again")
    assert_same_bits(second.weights, first.weights)
    assert second.run_file == first.run_file | {"output": "again"}
