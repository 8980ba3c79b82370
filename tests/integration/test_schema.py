"""`tutti schema` must pass what Tutti takes, and catch the common slips."""

import json
import re

import jsonschema
import pytest
import yaml

from harness import ROOT, Tutti
from jobs import classified, job


class EditorsLoader(yaml.SafeLoader):
    """Editors read YAML 1.2, in which a date is text."""


EditorsLoader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_scalar)


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    schema = json.loads(Tutti(tmp_path_factory.mktemp("schema"))("schema").assert_done().stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def complaints(validator, document):
    return [f"{list(error.absolute_path)}: {error.message}" for error in validator.iter_errors(document)]


def test_the_configs_and_the_manuals_examples_pass(validator):
    documents = {str(path): yaml.load(path.read_text(), EditorsLoader) for path in (ROOT / "configs").rglob("*.yaml")}
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for index, text in enumerate(re.findall(r"(?ms)^```yaml\n(.*?)^```", path.read_text())):
            example = yaml.load(text, yaml.BaseLoader)  # which leaves dates as text
            # Others show the inside of a section.
            if isinstance(example, dict) and example.keys() & {"data", "model", "optimizer", "schedule", "losses"}:
                documents[f"{path.name}, example {index}"] = example
    assert len(documents) >= 30
    assert {name: found for name, each in documents.items() if (found := complaints(validator, each))} == {}


def test_short_forms_words_for_numbers_and_what_training_records_pass(validator, tutti):
    tutti.write_data(*classified())
    data = {"validation": {"fraction": 0.2}, "input": {"dataset": "features", "mean": "auto"}, "memory": "1GiB"}
    model = [{"residual": {"layers": [{"relu": None}], "shortcut": []}}, {"linear": {"units": 3}}]
    config = job(data, model=model, checkpoint=True, profile=False, sync={"compression": "none"}, freeze=None)
    assert complaints(validator, config) == []
    assert complaints(validator, tutti.train(config).run_file) == []
    assert complaints(validator, {"model": [{"embedding": {"rows": 50, "width": 2, "padding_id": -7}}]}) == []
    assert complaints(validator, {"data": {"train": {"files": {"image": "a.h5"}, "where": {"good": True}}}}) == []


def test_it_has_each_key_and_choice_that_the_program_names(validator, tutti):
    def named(setting):
        tutti.write_job(job())
        message = tutti("summary", "job.yaml", "--set", setting).stderr
        return set(re.search(r"The (?:keys here|choices) are: (.*)", message)[1].split(", "))

    sections = validator.schema["properties"]
    assert set(sections) == named("nonsense=1")
    for name in ("data", "optimizer", "schedule", "sync", "train", "log", "gpu"):
        assert set(sections[name]["properties"]) == named(f"{name}.nonsense=1")
    for name in ("optimizer", "schedule"):
        assert set(sections[name]["properties"]["type"]["anyOf"][0]["enum"]) == named(f"{name}.type=nonsense")
    assert set(validator.schema["definitions"]["layer"]["anyOf"][0]["properties"]) == named("model.0=nonsense")
    assert sections["log"]["properties"]["every"]["default"] == 100


@pytest.mark.parametrize(
    "slip",
    [
        "optimiser: {}",
        "optimizer: adam",
        "optimizer: {type: adom}",
        "optimizer: {lr: -1}",
        "loss: crossentropy",
        "train: {epochs: 0}",
        "train: {epochs: [1]}",
        "data: {fields: {image: {datset: x}}}",
        "data: {train: {files: a, where: {time: {before: 3}}}}",
        "model: [rilu]",
        "model: [{linear: {units: 3}, relu: {}}]",
        "model: [{residual: {shortcut: [{repeat: {layers: [{conv2d: {kernal: 3}}]}}]}}]",
    ],
)
def test_slips_are_caught(validator, slip):
    assert len(complaints(validator, yaml.safe_load(slip))) == 1
