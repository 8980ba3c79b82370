"""Trains each case of cases.yaml with PyTorch in float64, and writes golden.safetensors.

Run it with a Python that has torch, timm, numpy, safetensors and PyYAML. Under `CASE/` the file holds:

    data/FIELD        the samples
    start/NAME        the initial weights
    scores            the loss of each step
    trained/NAME      the weights after the last step, or their moving average
    validation_loss   the loss over all samples, with the trained weights
    validation/LOSS   each of its terms
    outputs/LAYER     the trained model's outputs
"""

import zlib
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file
from torch import Tensor

from golden_model import Config, Model
from golden_objective import mean_loss, named_terms, total_loss
from golden_optimizer import Optimizer

FOLDER = Path(__file__).parent
SAMPLES = 7
SHARE_OF_GAPS = 0.3


def draw(field: Config) -> Tensor:
    """Numbers that float32 holds exactly, so that runs of either precision start alike."""
    if "integers" in field:
        values = torch.randint(field["below"], (SAMPLES, *field["integers"]))
    elif "uniform" in field:
        values = torch.rand(SAMPLES, *field["uniform"], dtype=torch.float32).double()
    else:
        values = torch.randn(SAMPLES, *field["normal"], dtype=torch.float32).double()
    if "gaps" in field:
        values[torch.rand(values.shape) < SHARE_OF_GAPS] = field["gaps"]
    if "padding" in field:
        padded = torch.rand(values.shape[:2]) < SHARE_OF_GAPS
        padded[:, 1] = False  # PyTorch's recurrent layers refuse a sample with no step.
        values[padded] = field["padding"]
    return values


def perturb(weights: dict[str, Tensor]) -> None:
    """Ones and zeros, as norms and biases start with, would hide mistakes."""
    with torch.no_grad():
        for tensor in weights.values():
            tensor.copy_((tensor + 0.1 * (2 * torch.rand_like(tensor) - 1)).float())


def stored(tensor: Tensor) -> Tensor:
    return tensor.detach().float() if tensor.is_floating_point() else tensor


def run_case(case: Config) -> dict[str, Tensor]:
    data = {name: draw(field) for name, field in case["samples"].items()}
    model = Model(case["model"])
    terms = named_terms(case, last_layer=list(model(data, training=True))[-1])
    perturb(model.state())
    golden = {f"data/{name}": stored(values) for name, values in data.items()}
    golden |= {f"start/{name}": stored(tensor) for name, tensor in model.state().items()}

    batches = torch.arange(SAMPLES).split(case["data"]["batch_size"])
    optimizer = Optimizer(case, model, len(batches))
    scores = []
    for _ in range(case["train"]["epochs"]):
        for rows in batches:
            values = model({name: field[rows] for name, field in data.items()}, training=True)
            loss = total_loss(terms, values)
            loss.backward()
            optimizer.step()
            scores.append(loss)
        optimizer.end_epoch(total_loss(terms, model(data, training=False)).item())
    optimizer.adopt_average()
    golden["scores"] = torch.stack(scores)
    golden |= {f"trained/{name}": tensor for name, tensor in model.state().items()}

    values = model(data, training=False)
    golden["validation_loss"] = total_loss(terms, values)
    golden |= {f"validation/{name}": mean_loss(term, values) for name, term in terms.items()}
    golden |= {f"outputs/{term['output']}": values[term["output"]].tensor for term in terms.values()}
    return golden


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    cases = yaml.safe_load((FOLDER / "cases.yaml").read_text())
    tensors: dict[str, Tensor] = {}
    for name, case in cases["cases"].items():
        # A seed for each case, so that a new one leaves the others as they are.
        torch.manual_seed(zlib.crc32(name.encode()))
        golden = run_case(cases["defaults"] | case)
        tensors |= {f"{name}/{key}": tensor.detach().contiguous() for key, tensor in golden.items()}
    save_file(tensors, FOLDER / "golden.safetensors", metadata={"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
