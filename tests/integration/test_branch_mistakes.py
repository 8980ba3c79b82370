"""Mistakes in the names that join fields, layers and losses."""

import pytest

from jets import CALIBRATING, JETS, TAGGING, jet_job, write_jet_files

data = pytest.fixture(write_jet_files, autouse=True)


# Text to replace, its replacement, and what the message must name besides the replacement's last line.
MISTAKES = {
    "from-nothing": ("from: jet,", "from: jett,", "jett"),
    "from-a-later-layer": ("from: image,", "from: trunk,", "trunk"),
    "from-itself": ("from: image,", "from: cells,", "cells"),
    "from-a-later-number": ("from: image,", "from: 4,", "4"),
    "from-inside-no-container": ("from: trunk,", "from: dense.0,", "dense.0"),
    "one-of-a-list-names-nothing": ("[dense, flat]", "[dense, flatt]", "flatt"),
    "a-list-for-a-layer-of-one-input": ("from: trunk,", "from: [trunk, dense],", "from"),
    "a-name-of-a-field-and-a-layer": (
        "name: flat}\n  - concat: {from: [dense, flat]",
        "name: jet}\n  - concat: {from: [dense, jet]",
        "jet",
    ),
    "concat-of-other-ranks": ("[dense, flat]", "[dense, flat, cells]", "concat"),
    "concat-along-no-axis": ("axis: 0", "axis: 1", "axis"),
    "add-of-other-shapes": ("concat: {from: [dense, flat], axis: 0}", "add: {from: [dense, flat]}", "6 12"),
    "multiply-of-other-shapes": ("concat: {from: [dense, flat], axis: 0}", "multiply: {from: [dense, flat]}", "6 12"),
    "add-without-from": ("tanh: {name: trunk}", "add: {name: trunk}", "from"),
    "unknown-output": ("output: tagger", "output: taggr", "taggr"),
    "unknown-target": ("target: energy", "target: enrgy", "enrgy"),
    "no-default-target": ("target: energy, ", "", "target"),
    "unknown-sample-weight": ("sample_weight: importance", "sample_weight: imprtance", "imprtance"),
    "an-option-of-another-loss": ("weight: 0.5", "delta: 0.5", "delta"),
    "a-negative-weight": ("weight: 0.5", "weight: -0.5", "weight"),
    "two-losses-with-one-name": ("weight: 0.5", "name: tagger", "tagger"),
    "a-layer-that-feeds-no-loss": ("name: tagger}", "name: tagger}\n  - relu: {name: idle}", "idle"),
    "two-layers-with-one-name": ("tanh: {name: trunk}", "linear: {units: 4, name: dense}", "dense"),
    "two-parameters-with-one-name": (
        "  - tanh: {name: trunk}",
        "  - linear: {units: 4, name: trunk.0}\n  - sequential: {name: trunk, layers: [linear: {units: 4}]}",
        "trunk.0",
    ),
    "no-field-for-the-first-layer": ("from: jet, ", "", "from"),
    "input-beside-fields": ("{dataset: importance}", "{dataset: importance}\n  input: {dataset: jet}", "input fields"),
    "files-for-an-unknown-field": ("train: train.h5", "train: {jett: train.h5}", "jett"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_refused_with_its_line_before_training(tutti, name):
    old, new, facts = MISTAKES[name]
    assert JETS.count(old) == 1
    line = (JETS[: JETS.index(old)] + new).count("\n") + 1
    tutti.write("job.yaml", JETS.replace(old, new))
    tutti("train", "job.yaml").assert_error(f"job.yaml:{line}", *facts.split())
    assert not (tutti.folder / "runs").exists()


def test_a_target_of_another_shape_is_refused_with_both_shapes(tutti):
    config = jet_job(losses=[TAGGING, CALIBRATING | {"target": "jet"}])
    tutti.attempt(config).assert_error("calibration", "[1]", "jet", "[5]")


def test_loss_and_losses_cannot_be_mixed(tutti):
    tutti.attempt(jet_job(loss="mse")).assert_error("job.yaml", "loss", "losses")


def test_all_ranks_end_on_a_mistake_with_one_message(tutti):
    tutti.write("job.yaml", JETS.replace("from: image,", "from: trunk,"))
    tutti("train", "job.yaml", ranks=2).assert_error("job.yaml:13", "trunk")
