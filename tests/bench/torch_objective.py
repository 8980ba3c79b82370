"""A run file's loss and optimizer in PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn, optim

from torch_model import BATCH_NORMS
from workload import Config

Loss = Callable[[Tensor, Tensor], Tensor]

ELEMENTWISE_LOSSES: dict[str, Callable[..., Loss]] = {
    "binary_cross_entropy": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mae": nn.L1Loss,
    "huber": nn.HuberLoss,
}
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
}
NORMS = (*BATCH_NORMS.values(), nn.LayerNorm, nn.GroupNorm)


def build_cross_entropy(
    device: str, class_weights: list[float] | None = None, label_smoothing: float = 0.0, ignore_class: int = -100
) -> Loss:
    weight = torch.tensor([float(value) for value in class_weights], device=device) if class_weights else None
    criterion: Loss = nn.CrossEntropyLoss(weight, ignore_index=ignore_class, label_smoothing=label_smoothing)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        # Time steps have their classes last, where PyTorch expects them second.
        if logits.dim() == 3:
            logits = logits.flatten(0, 1)
        return criterion(logits, labels.view(len(logits), *logits.shape[2:]))

    return loss


def build_loss(section: Config, device: str) -> Loss:
    options = dict(section)
    kind = options.pop("type")
    if kind == "cross_entropy":
        return build_cross_entropy(device, **options)
    if "pos_weight" in options:
        options["pos_weight"] = torch.tensor(float(options["pos_weight"]), device=device)
    criterion = ELEMENTWISE_LOSSES[kind](**options)
    return lambda output, target: criterion(output, target.view(output.shape))


def is_sparse(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse


def parameter_groups(model: nn.Module, no_decay: list[str]) -> list[Config]:
    """All but the sparse tables. Tied weights come once."""
    decayed: list[Tensor] = []
    exempt: list[Tensor] = []
    for path, parameter in model.named_parameters():
        owner, _, name = path.rpartition(".")
        module = model.get_submodule(owner)
        roles = {"norms": isinstance(module, NORMS), "biases": name.startswith("bias")}
        if not is_sparse(module):
            (exempt if any(roles[role] for role in no_decay) else decayed).append(parameter)
    groups: list[Config] = [{"params": decayed}, {"params": exempt, "weight_decay": 0.0}]
    return [group for group in groups if group["params"]]


def sparse_optimizer(kind: str, options: Config, tables: list[Tensor]) -> optim.Optimizer:
    """Touched rows move without decay, and under SGD without momentum."""
    make, keys = (optim.SGD, {"lr"}) if kind == "sgd" else (optim.SparseAdam, {"lr", "betas", "eps"})
    return make(tables, **{key: options[key] for key in keys & options.keys()})


def build_update(section: Config, model: nn.Module, scaler: torch.amp.GradScaler) -> Callable[[], None]:
    """A function that clips the dense gradients, takes an optimizer step and drops them."""
    options: Config = {"weight_decay": 0.0, **section}
    kind, clip_norm = options.pop("type"), options.pop("clip_norm", None)
    groups = parameter_groups(model, options.pop("no_decay", []))
    if "betas" in options:
        options["betas"] = tuple(map(float, options["betas"]))
    # RMSprop has no fused kernel.
    options["foreach" if kind == "rmsprop" else "fused"] = True
    optimizers = [OPTIMIZERS[kind](groups, **options)] if groups else []
    if tables := [table for module in filter(is_sparse, model.modules()) for table in module.parameters()]:
        optimizers.append(sparse_optimizer(kind, options, tables))
    parameters = [parameter for group in groups for parameter in group["params"]]

    def update() -> None:
        if clip_norm and parameters:
            scaler.unscale_(optimizers[0])
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()

    return update
