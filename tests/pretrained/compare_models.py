"""Compares Tutti on published weights with timm and transformers, and fine-tunes each model for a few steps."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
TOLERANCE = 1e-3
STILL = ("optimizer.lr=0", "train.iterations=1")
TEXT = (
    "The orchestra met on Tuesdays in a hall that smelled of dust and rosin. Each player had practised alone all week, "
    "and each had come to a slightly different view of how fast the second movement ought to go. The conductor let "
    "them play a page, stopped them, and asked them to listen to one another. By the third attempt they agreed, and "
    "nobody could have said whose tempo had won. "
)


def tutti(*arguments: str | Path) -> None:
    result = subprocess.run([os.environ["TUTTI"], *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)


class Job:
    """A shipped run file on published weights, which trains and validates on the same few samples."""

    def __init__(self, folder: Path, name: str, repository: str, datasets: dict[str, torch.Tensor]) -> None:
        self.run_file, self.data, self.output = CONFIGS / f"{name}.yaml", folder / f"{name}.h5", folder / name
        self.weights = hf_hub_download(repository, "model.safetensors")
        with h5py.File(self.data, "w") as file:
            for dataset, values in datasets.items():
                file[dataset] = values.numpy()

    def train(self, *settings: str) -> float:
        """Gives the last validation loss."""
        copy = self.data.with_stem("validation")
        copy.write_bytes(self.data.read_bytes())
        paths = {"init.weights": self.weights, "data.train": self.data, "data.validation": copy}
        assignments = [f"{key}={json.dumps(str(path))}" for key, path in (paths | {"output": self.output}).items()]
        flags = [f"--set={assignment}" for assignment in (*assignments, "checkpoint=false", *settings)]
        tutti("train", self.run_file, "--overwrite", *flags)
        events = map(json.loads, (self.output / "metrics" / "rank-0.jsonl").read_text().splitlines())
        return float([event["loss"] for event in events if event["event"] == "validation"][-1])

    def predict(self) -> torch.Tensor:
        out = self.output / "predictions.h5"
        tutti("predict", self.output, "--data", self.data, "--out", out)
        with h5py.File(out) as file:
            return torch.from_numpy(file["predictions"][()])


def report(passed: bool, finding: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {finding}", flush=True)
    return passed


def report_fine_tune(name: str, before: float, after: float) -> bool:
    return report(after < before, f"{name}: the loss goes from {before:.4f} to {after:.4f}")


def check_resnet18(folder: Path) -> list[bool]:
    repository, classes = "timm/resnet18.a1_in1k", 4
    blotches = torch.rand(8, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    images = (255 * torch.nn.functional.interpolate(blotches, size=224, mode="bilinear")).to(torch.uint8)
    job = Job(folder, "resnet18-pretrained", repository, {"images": images, "labels": torch.arange(8) % classes})

    model = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    # With batch norm frozen, a step at a rate of 0 changes nothing.
    job.train(*STILL, "freeze.except=fc")
    difference = float((job.predict() - model((images / 255 - mean) / std)).abs().max())
    results = [report(difference <= TOLERANCE, f"ResNet-18: the logits differ from timm's by {difference:.1e} at most")]

    new_head = (f"model.9.linear.units={classes}", "init.skip=fc")
    before = job.train(*STILL, *new_head, "freeze.except=fc")
    for name, frozen in (("the new head", ["freeze.except=fc", "optimizer.lr=0.003"]), ("all layers", [])):
        after = job.train(*new_head, *frozen, "train.iterations=10")
        results.append(report_fine_tune(f"ResNet-18, 10 steps on {name}", before, after))
    return results


def check_gpt2(folder: Path) -> list[bool]:
    repository = "openai-community/gpt2"
    ids = transformers.AutoTokenizer.from_pretrained(repository)(TEXT, return_tensors="pt").input_ids
    job = Job(folder, "gpt2-pretrained", repository, {"tokens": ids[:, :-1], "next": ids[:, 1:]})
    expected = float(transformers.AutoModelForCausalLM.from_pretrained(repository).eval()(ids, labels=ids).loss)
    loss = job.train(*STILL)
    return [
        report(abs(loss - expected) <= TOLERANCE, f"GPT-2: the loss is {loss:.6f}, and in transformers {expected:.6f}"),
        report_fine_tune("GPT-2, 3 steps", loss, job.train("train.iterations=3")),
    ]


def main() -> None:
    checks = {"resnet18": check_resnet18, "gpt2": check_gpt2}
    parser = argparse.ArgumentParser(prog="tests/pretrained/run.sh", description=__doc__)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        results = [result for name, check in checks.items() if only in (None, name) for result in check(Path(folder))]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
