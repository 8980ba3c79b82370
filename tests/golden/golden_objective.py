"""A run file's losses in PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from golden_model import Config, Value

# Each target's loss, and how much it counts in the mean's denominator: 0 if it is left out.
Losses = tuple[Tensor, Tensor]

ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    class_weights: list[float] | None = None,
    label_smoothing: float = 0.0,
    ignore_class: int = -100,
) -> Losses:
    if logits.dim() == 3:  # Time steps have their classes last, where PyTorch expects them second.
        logits = logits.transpose(1, 2)
    weights = torch.tensor(class_weights or [1.0] * logits.shape[1])
    options = {"weight": weights, "ignore_index": ignore_class, "label_smoothing": label_smoothing}
    losses = functional.cross_entropy(logits, labels, reduction="none", **options)
    counted = labels != ignore_class
    counts = weights[labels * counted] * counted
    torch.testing.assert_close(losses.sum() / counts.sum(), functional.cross_entropy(logits, labels, **options))
    return losses, counts


def dice(
    logits: Tensor, labels: Tensor, smooth: float = 1e-5, include_background: bool = True, ignore_class: int = -100
) -> Losses:
    logits, labels = logits.flatten(2), labels.flatten(1)
    counted = labels != ignore_class
    if logits.shape[1] == 1:
        predicted, true = logits.sigmoid(), labels[:, None]
    else:
        predicted, true = logits.softmax(1), functional.one_hot(labels * counted, logits.shape[1]).transpose(1, 2)
    predicted, true = predicted * counted[:, None], true * counted[:, None]
    overlap = (2 * (predicted * true).sum(2) + smooth) / (predicted.sum(2) + true.sum(2) + smooth)
    return 1 - overlap[:, 0 if include_background else 1 :].mean(1), torch.ones(len(logits))


def elementwise(kind: str, output: Tensor, target: Tensor, options: Config) -> Losses:
    if "pos_weight" in options:
        options = {"pos_weight": torch.tensor(float(options["pos_weight"]))}
    counts = (~target.isnan()).double()
    return ELEMENTWISE[kind](output, target.nan_to_num(), reduction="none", **options) * counts, counts


def mean_loss(term: Config, values: dict[str, Value]) -> Tensor:
    options = {key: value for key, value in term.items() if key not in ("name", "weight")}
    kind, output, target = options.pop("type"), values[options.pop("output")], values[options.pop("target")].tensor
    factors = [] if output.real is None else [output.real]
    if "sample_weight" in options:
        factors.append(values[options.pop("sample_weight")].tensor)
    if kind in ELEMENTWISE:
        losses, counts = elementwise(kind, output.tensor, target, options)
    else:
        losses, counts = (dice if kind == "dice" else cross_entropy)(output.tensor, target, **options)
    for factor in factors:
        spread = factor.reshape(*factor.shape, *[1] * (losses.dim() - factor.dim()))
        losses, counts = losses * spread, counts * spread
    return losses.sum() / counts.sum()


def total_loss(terms: dict[str, Config], values: dict[str, Value]) -> Tensor:
    return torch.stack([term["weight"] * mean_loss(term, values) for term in terms.values()]).sum()


def named_terms(case: Config, last_layer: str) -> dict[str, Config]:
    """The losses under the names that the logs give them, with their defaults filled in."""
    given = case.get("losses") or [{"type": case["loss"]} if isinstance(case["loss"], str) else case["loss"]]
    terms = [{"output": last_layer, "target": "target", "weight": 1.0} | term for term in given]
    outputs = [term["output"] for term in terms]

    def name(term: Config) -> str:
        shares_output = outputs.count(term["output"]) > 1
        return str(term.get("name", f"{term['output']}_{term['type']}" if shares_output else term["output"]))

    return {name(term): term for term in terms}
