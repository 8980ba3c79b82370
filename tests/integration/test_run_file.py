"""Run files as people write them: other spellings work, and mistakes are refused with their line."""

import re

import numpy as np
import pytest

from harness import Run, Tutti
from jobs import IMAGE, classified, job
from trained import evaluate
from weights import assert_same_bits

CLEAN = """\
seed: 10000
data:
  train: train.h5
  input: {dataset: features}
  target: {dataset: labels}
  batch_size: 8
model:
  - conv2d: {channels: 4, kernel: 3, name: stem}
  - relu
  - flatten
  - linear: {units: 3}
  - tanh
  - linear: {units: 3}
loss: cross_entropy
optimizer:
  type: sgd
  lr: 0.001
train: {epochs: 2}
output: out
"""
LAST = "output: out"
HEAD = "{units: 3}\n  - tanh\n  - linear: {units: 3}"

SPELLINGS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom-crlf-comment": "\ufeff# größe\r\n" + CLEAN.replace("\n", "\r\n"),
    "pasted-comment": CLEAN + "#\u00a0\u201cso\u201d\n",
    "exponent": CLEAN.replace("0.001", "1e-3"),
    "underscore": CLEAN.replace("10000", "10_000"),
    "anchor": CLEAN.replace(HEAD, "&head {units: 3}\n  - tanh\n  - linear: *head"),
    "merge": CLEAN.replace(HEAD, "&head {units: 3}\n  - tanh\n  - linear: {<<: *head, bias: true}"),
    "merge-overridden": CLEAN.replace("  type: sgd", "  <<: {type: sgd, lr: 5}"),
    "document-marker": "---\n" + CLEAN.rstrip(),
    "long-forms": CLEAN.replace("- relu", "- relu: {}").replace("cross_entropy", "{type: cross_entropy}"),
    "stated-defaults": CLEAN + "device: cpu\nprecision: fp32\ncheckpoint: false\n",
}

# Text to replace, its replacement, and what the message must name besides the replacement's last line.
MISTAKES = [
    ("seed: 10000", "sead: 1", "sead seed"),
    ("batch_size: 8", "batch_size: 8\n  shufle: true", "shufle shuffle"),
    ("batch_size: 8", "batchsize: 8", "batchsize batch_size"),
    ("{dataset: labels}", "{datset: labels}", "datset dataset"),
    ("optimizer:", "optimiser:", "optimiser optimizer"),
    ("{epochs: 2}", "{epoch: 2}", "epoch epochs"),
    ("channels: 4", "chanels: 4", "chanels channels"),
    ("- flatten", "- flaten", "flaten flatten"),
    ("- relu", "- residual: {layers: [{dropout: {rat: 0.1}}]}", "rat rate"),
    ("- relu", "- relu: {units: 3}", "units"),
    ("- relu", "- {relu: {}, tanh: {}}", ""),
    ("type: sgd", "type: adamm", "adamm adam"),
    ("lr: 0.001", "lr: 0.001\n  betas: [0.9, 0.99]", "betas"),
    ("cross_entropy", "crossentropy", "crossentropy cross_entropy"),
    ("cross_entropy", "{type: cross_entropy, delta: 1}", "delta"),
    (LAST, f"{LAST}\nsync: {{average: gradient}}", "gradient gradients"),
    (LAST, f"{LAST}\nschedule: {{type: cosin}}", "cosin cosine"),
    # Duplicates and rivals.
    (LAST, f"{LAST}\nseed: 2", "seed"),
    ("lr: 0.001", "lr: 0.001\n  lr: 0.1", "lr"),
    ("{epochs: 2}", "{epochs: 2, iterations: 5}", "epochs iterations"),
    ("- relu", "- conv2d: {channels: 4, kernel: 1, name: stem}", "stem"),
    # Wrong types.
    ("lr: 0.001", "lr: fast", "lr fast"),
    ("lr: 0.001", "lr: [0.1]", "lr"),
    ("lr: 0.001", "lr: 0,001", "lr"),
    ("batch_size: 8", "batch_size: 2.5", "batch_size"),
    ("batch_size: 8", "batch_size: 8\n  shuffle: maybe", "shuffle"),
    ("{epochs: 2}", "2", "train"),
    ("kernel: 3", "kernel: [3, 3, 3]", "kernel"),
    ("- relu", "- sequential: {layers: 3}", "layers"),
    # Out of range.
    (LAST, f"{LAST}\nsync: {{every: 0}}", "every"),
    (LAST, f"{LAST}\nlog: {{every: 0}}", "every"),
    (LAST, f"{LAST}\nlog: {{metrics_every: -1}}", "metrics_every"),
    (LAST, f"{LAST}\nschedule: {{type: step, step_size: 0}}", "step_size"),
    (LAST, f"{LAST}\nschedule: {{warmup: -1}}", "warmup"),
    (LAST, f"{LAST}\nprecision: fp8", "precision fp8"),
    (LAST, f"{LAST}\ncheckpoint: sometimes", "checkpoint"),
    ("batch_size: 8", "batch_size: 0", "batch_size"),
    ("batch_size: 8", "batch_size: 99999999999999999999999", "batch_size"),
    ("batch_size: 8", "batch_size: 8\n  prefetch: 0", "prefetch"),
    ("{epochs: 2}", "{epochs: -1}", "epochs"),
    ("lr: 0.001", "lr: -0.1", "lr"),
    ("lr: 0.001", "lr: .nan", "lr"),
    ("lr: 0.001", "lr: 1e999", "lr"),
    ("lr: 0.001", "lr: 0.001\n  clip_norm: -1", "clip_norm"),
    ("lr: 0.001", "lr: 0.001\n  no_decay: [bias]", "biases"),
    ("type: sgd", "type: adam\n  betas: [0.9, 1]", "betas"),
    ("{dataset: features}", "{dataset: features, std: 0}", "std"),
    ("cross_entropy", "{type: cross_entropy, label_smoothing: 1.5}", "label_smoothing"),
    ("channels: 4", "channels: 0", "channels"),
    ("kernel: 3", "kernel: 3, stride: 0", "stride"),
    ("kernel: 3", "kernel: 3, padding: -1", "padding"),
    ("- relu", "- dropout: {rate: 1.5}", "rate"),
    ("channels: 4, ", "", "channels"),
    # Shapes that do not fit.
    ("kernel: 3", "kernel: 11", "stem"),
    ("kernel: 3", "kernel: 3, groups: 2", "stem groups"),
    ("- tanh", "- conv2d: {channels: 4, kernel: 1, name: late}", "late"),
    ("- tanh", "- max_pool2d: {kernel: 2, name: pool}", "pool"),
    ("- relu", "- max_pool2d: {kernel: 2, padding: 2, name: pool}", "pool"),
    ("- tanh", "- residual: {name: block, layers: [{linear: {units: 9}}]}", "block"),
    # Pasted from elsewhere.
    ("  lr: 0.001", "\u00a0\u00a0lr: 0.001", "U+00A0 no-break"),
    ("lr: 0.001", "lr:\u00a00.001", "U+00A0"),
    ("train.h5", "train.h5\u200b", "U+200B"),
    ("kernel: 3", "kernel: [3,\u202f3]", "U+202F"),
    ("{dataset: labels}", "{dataset: labels}\u00a0", "U+00A0"),
    ("- flatten", "- flat\u00adten", "U+00AD"),
    ("lr: 0.001", "lr: 1e\u22123", "U+2212"),
    (LAST, "output: \u201cout\u201d", "U+201C curly"),
    ("{dataset: labels}", "{dataset: \u2018labels\u2019}", "U+2018"),
    # Not YAML.
    ("lr: 0.001", "lr: 0.001: 2", ""),
    ("lr: 0.001", "lr: *nowhere", ""),
    ("  lr: 0.001", "\tlr: 0.001", ""),
]

# Mistakes that have no single line.
MISMATCHES = [
    ("loss: cross_entropy\n", "", "job.yaml loss"),
    ("  type: sgd\n", "", "job.yaml type"),
    ("  batch_size: 8\n", "", "job.yaml batch_size"),
    ("{epochs: 2}", "{}", "job.yaml epochs"),
    ("{epochs: 2}", "{epochs: 2", "job.yaml"),
    ("batch_size: 8", "batch_size: 8\n  batch_size_per_rank: 4", "job.yaml batch_size_per_rank"),
    ("lr: 0.001", "lr: 0.001\n  nesterov: true", "job.yaml nesterov momentum"),
    (LAST, f"{LAST}\ndevice: cuda", "cuda"),
    ("{dataset: features}", "{dataset: features, shape: [3, 9, 8]}", "shape features"),
    ("{dataset: features}", "{dataset: features, mean: [1, 2]}", "mean 3"),
    ("{dataset: labels}", "{dataset: labels, mean: 1}", "mean"),
    ("cross_entropy", "{type: cross_entropy, class_weights: [1, 2]}", "class_weights 3"),
    ("cross_entropy", "{type: cross_entropy, class_weights: [1, -2, 1]}", "class_weights"),
    ("cross_entropy", "mse", "mse"),
    ("  - flatten\n", "", "cross_entropy"),
    # Too large for any machine.
    ("- tanh", "- repeat: {times: 3, layers: [{linear: {units: 5_000_000}}]}", "memory"),
    ("- tanh", "- linear: {units: 4611686018427387904}", "job.yaml"),
    ("kernel: 3", "kernel: 3, padding: 2_000_000_000", "job.yaml"),
    ("- tanh", "- repeat: {times: 1_000_000_000, layers: [tanh]}", "job.yaml"),
    ("- tanh", "- repeat: {times: 9000, layers: [{repeat: {times: 9000, layers: [tanh]}}]}", "job.yaml"),
]

ALIASES = "".join(f"  - &a{n + 1} {{sequential: {{layers: [{', '.join([f'*a{n}'] * 9)}]}}}}\n" for n in range(12))
NOT_RUN_FILES = {
    "empty": "",
    "list": "- relu\n",
    "binary": b"\x89HDF\r\n\x1a\n\x00\x00\xff\xfe" * 20,
    "too-long": CLEAN + ("#" * 1023 + "\n") * 17 * 1024,
    "too-deep": CLEAN.replace("- relu", "- " + "{sequential: {layers: [" * 200 + "relu" + "]}}" * 200),
    "too-many-aliases": CLEAN.replace("  - relu\n", "  - &a0 relu\n" + ALIASES),
    "too-much-aliased-text": CLEAN + f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 100_000}]\n",
    "circular": CLEAN.replace("- relu", "- &loop {sequential: {layers: [*loop]}}"),
}


def attempt(tutti, text, ranks=1):
    tutti.write_data(*classified(20, IMAGE))
    tutti.write("job.yaml", text)
    return tutti("train", "job.yaml", ranks=ranks)


def trained(tutti, text):
    return Run(attempt(tutti, text).assert_done(), tutti.folder / "out").weights


def edit(old, new):
    """The changed text, and the place of the change's last line."""
    assert CLEAN.count(old) == 1
    line = (CLEAN[: CLEAN.index(old)] + new).count("\n") + 1
    return CLEAN.replace(old, new), f"job.yaml:{line}"


def names(table):
    return [(new or f"no {old}").strip().splitlines()[-1].strip() for old, new, _ in table]


@pytest.fixture(scope="module")
def clean_weights(tmp_path_factory):
    return trained(Tutti(tmp_path_factory.mktemp("clean")), CLEAN)


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_give_the_same_bits(tutti, clean_weights, name):
    assert SPELLINGS[name] != CLEAN
    assert_same_bits(trained(tutti, SPELLINGS[name]), clean_weights)


@pytest.mark.parametrize(("old", "new", "facts"), MISTAKES, ids=names(MISTAKES))
def test_a_mistake_is_refused_with_its_line(tutti, old, new, facts):
    text, place = edit(old, new)
    attempt(tutti, text).assert_error(place, *facts.split())
    assert not (tutti.folder / "out").exists()


@pytest.mark.parametrize(("old", "new", "facts"), MISMATCHES, ids=names(MISMATCHES))
def test_a_mismatch_is_refused(tutti, old, new, facts):
    attempt(tutti, edit(old, new)[0]).assert_error(*facts.split())


@pytest.mark.parametrize("name", NOT_RUN_FILES)
def test_what_is_no_run_file_is_refused(tutti, name):
    attempt(tutti, NOT_RUN_FILES[name]).assert_error("job.yaml")


def test_lines_are_counted_after_a_bom_and_with_crlf(tutti):
    text, place = edit("lr: 0.001", "lr: fast")
    attempt(tutti, "\ufeff" + text.replace("\n", "\r\n")).assert_error(place)


def test_invisible_characters_may_be_part_of_a_name(tutti):
    tutti.write_data(*classified(20, IMAGE), "a\u202fb.h5")
    text = CLEAN.replace("train.h5", "a\u202fb.h5").replace(LAST, 'output: "out\u00a0"')
    attempt(tutti, text).assert_done()
    assert evaluate(tutti, "out\u00a0", "--data", "train.h5")["samples"] == 20


def test_control_characters_in_names_are_escaped(tutti):
    name = "a\x1b[2J\x07\x9b"
    tutti.write_data(*classified(20), f"{name}.h5")
    config = job({"train": f"{name}.h5"}, model=[{"linear": {"units": 3, "name": name}}], output=name)
    results = [tutti.attempt(config).assert_done(), tutti.attempt(config).assert_done(), tutti("summary", "job.yaml")]
    results.append(tutti.attempt(job({"train": f"{name}.h5", "input": {"dataset": name}})))
    assert [result.text for result in results if re.search("[\x1b\x07\x9b]", result.text)] == []
    assert all("a\\x1b[2J\\x07\\u009b" in result.text for result in results[1:])


def test_a_record_of_any_size_can_be_read(tutti):
    names = np.array([f"{index:01000}" for index in range(17_000)], "S")
    tutti.write_data(np.zeros((len(names), 1)), names)
    run = tutti.train(job(model=[{"linear": {"units": len(names)}}], train={"iterations": 1}))
    assert (run.output / "run.yaml").stat().st_size > 2**24
    tutti.write_data(np.zeros((2, 1)), names[:2], "test.h5")
    assert evaluate(tutti, run.output, "--data", "test.h5")["samples"] == 2


def test_a_nested_layer_is_named_in_full(tutti):
    text, _ = edit("- relu", "- repeat: {times: 5, layers: [relu, {conv2d: {channels: 4, kernel: 3}}]}")
    # The image is 5 wide, then 3, then 1: the third repetition no longer fits.
    attempt(tutti, text).assert_error("1.2.1")


@pytest.mark.parametrize(
    ("old", "new", "fact"),
    [
        ("seed: 10000", "sead: 1", "job.yaml:1"),
        ("kernel: 3", "kernel: 11", "stem"),
        ("- tanh", "- repeat: {times: 3, layers: [{linear: {units: 5_000_000}}]}", "memory"),
    ],
)
def test_two_ranks_give_one_message(tutti, old, new, fact):
    attempt(tutti, edit(old, new)[0], ranks=2).assert_error(fact)
