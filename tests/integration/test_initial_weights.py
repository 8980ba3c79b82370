"""Starting from another model's weights: renaming, transposing, skipping, and what is left over."""

import numpy as np
import pytest

import reference
from harness import mentions
from jobs import FEATURES, IMAGE, MLP, classified, job
from weights import assert_same_bits, join, split

STILL = {"type": "sgd", "lr": 0}
OWN = {name: value.astype("f4") for name, value in reference.random_weights(job(), FEATURES).items()}


def starting(tutti, tensors, model=MLP, shape=(FEATURES,), **rules):
    tutti.write_data(*classified(shape=shape))
    return job(model=model, init=tutti.write_weights(tensors) | rules, optimizer=STILL, train={"iterations": 1})


def test_the_first_rule_that_matches_renames(tutti):
    published = {"module.net.fc1.weight": OWN["0.weight"], "module.net.fc1.bias": OWN["0.bias"]}
    published |= {"0.weight": OWN["2.weight"], "module.2.bias": OWN["2.bias"]}
    rename = {"module.*.fc1": "0", "module.*": "*", "0": "2"}
    run = tutti.train(starting(tutti, published, rename=rename))
    assert_same_bits(run.weights, OWN)
    assert_same_bits(tutti.train(run.run_file | {"output": "again"}).weights, OWN)


def test_transposing_leaves_tensors_of_other_ranks_alone(tutti):
    # The second matrix is larger than the pieces in which tensors are loaded.
    model = [{"conv2d": {"channels": 4, "kernel": [2, 3]}}, "flatten", {"linear": {"units": 2000}}, MLP[-1]]
    own = tutti.train(starting(tutti, {}, model, IMAGE) | {"init": {}}).weights
    published = own | {"0.weight": own["0.weight"].transpose(2, 3, 1, 0), "2.weight": own["2.weight"].T}
    config = starting(tutti, published, model, IMAGE, transpose={"0": [3, 2, 0, 1], "2": [1, 0]})
    assert_same_bits(tutti.train(config, ranks=2).weights, own)


def test_16_bit_files_load_exactly(tutti):
    halves = {name: value.astype("f2") for name, value in OWN.items()}
    halves["2.bias"] = np.array([6e-8, -65504, -3e-5], "f2")
    config = starting(tutti, halves, transpose=[])
    assert_same_bits(tutti.train(config).weights, {name: value.astype("f4") for name, value in halves.items()})

    upper = {name: (value.view("u4") >> 16).astype("u2") for name, value in OWN.items()}
    header, payload = split({name: bits.view("f2") for name, bits in upper.items()})
    tutti.write("start.safetensors", join({name: entry | {"dtype": "BF16"} for name, entry in header.items()}, payload))
    assert_same_bits(
        tutti.train(config).weights, {name: (v.astype("u4") << 16).view("f4") for name, v in upper.items()}
    )


def test_a_skipped_head_starts_as_in_a_new_run_and_is_listed(tutti):
    published = OWN | {"2.weight": np.ones((1000, 7)), "2.bias": np.ones(1000), "pooler.ids": np.ones(2, "i8")}
    config = starting(tutti, published, skip=["2", "pool*"])
    fresh = tutti.train(config | {"init": {}}).weights
    run = tutti.train(config, ranks=2)
    assert_same_bits(run.weights, OWN | {name: fresh[name] for name in ("2.weight", "2.bias")})
    for text in (run.result.stdout, tutti("summary", "job.yaml").assert_done().stdout):
        assert text.count("2 of the model's 4 tensors") == 1
        assert mentions(text, "afresh: 2.weight, 2.bias")
        assert mentions(text, "file: 2.bias, 2.weight, pooler.ids")


def test_all_that_is_left_over_is_listed(tutti):
    others = {f"body.{index}.scale": np.ones(4) for index in range(30)}
    published = {"0.weight": OWN["0.weight"].T, "head.weight": np.ones((10, 7)), "0.bias": OWN["0.bias"]} | others
    facts = ["0.weight [5, 7]", "transposed", "2.weight (from head.weight) [10, 7]", "2.bias [3]", "init.skip", *others]
    tutti.attempt(starting(tutti, published, rename={"head": "2"}), ranks=2).assert_error(*facts)
    tutti("summary", "job.yaml").assert_error(*facts)
    assert not (tutti.folder / "out" / "run.yaml").exists()


@pytest.mark.parametrize(
    ("rules", "facts"),
    [
        ({"skip": ["2.wieght"]}, ["init.skip", "2.wieght", "2.weight"]),
        ({"skip": ["2.w"]}, ["init.skip", "2.w"]),
        ({"rename": {"fc": "2"}}, ["init.rename", "fc"]),
        ({"rename": {"*": "*", "0": "2"}}, ["init.rename", "earlier rule"]),
        ({"rename": {"0": "2"}}, ["0.bias", "2.bias"]),
        ({"rename": {"0": "*.0"}}, ["init.rename", "stars"]),
        ({"rename": ["0", "2"]}, ["init.rename", "map"]),
        ({"transpose": ["0.bias"]}, ["init.transpose", "0.bias", "2 axes"]),
        ({"transpose": {"0": [1, 1]}}, ["init.transpose", "each axis once"]),
        ({"skip": ["2"], "weights": None}, ["init", "weights"]),
    ],
    ids=str,
)
def test_a_rule_that_cannot_work_is_refused(tutti, rules, facts):
    tutti.attempt(starting(tutti, OWN, **rules)).assert_error(*facts)
