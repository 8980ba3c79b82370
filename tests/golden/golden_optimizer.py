"""A run file's optimizer, schedule and moving average in PyTorch. LAMB is timm's, since PyTorch has none."""

from unittest import mock

from timm.optim import Lamb
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler, swa_utils

from golden_model import BATCH_NORMS, Config, Model

OPTIMIZERS = {"sgd": optim.SGD, "adam": optim.Adam, "adamw": optim.AdamW, "rmsprop": optim.RMSprop}
NORMS = (*BATCH_NORMS.values(), nn.LayerNorm, nn.GroupNorm)
MUON_KEYS = ("momentum", "nesterov", "ns_steps", "adjust_lr_fn")


def is_under(name: str, layers: list[str]) -> bool:
    return any(f"{name}.".startswith(f"{layer}.") for layer in layers)


def scheduler(
    section: Config, optimizer: optim.Optimizer, steps: int, steps_per_epoch: int
) -> lr_scheduler.LRScheduler:
    def length(value: int | str) -> int:
        return value if isinstance(value, int) else round(float(value.split()[0]) * steps_per_epoch)

    options = dict(section)
    kind = options.pop("type", "constant")
    if kind == "milestones":
        return lr_scheduler.MultiStepLR(optimizer, list(map(length, options.pop("milestones"))), **options)
    if kind == "exponential":
        return lr_scheduler.ExponentialLR(optimizer, options["gamma"] ** (1 / length(options["step_size"])))
    if kind == "one_cycle":
        return lr_scheduler.OneCycleLR(optimizer, [group["lr"] for group in optimizer.param_groups], steps, **options)
    if kind == "plateau":
        return lr_scheduler.ReduceLROnPlateau(optimizer, **options)
    if kind == "constant":
        return lr_scheduler.ConstantLR(optimizer, 1.0)
    warmup, floor = length(options["warmup"]), options["min_lr"]
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    if kind == "cosine_restarts":
        waves = lr_scheduler.CosineAnnealingWarmRestarts(
            optimizer, length(options["period"]), options["period_factor"], floor
        )
        return lr_scheduler.SequentialLR(optimizer, [rise, waves], [warmup])
    decay = length(options["decay"])
    fall = lr_scheduler.LinearLR(optimizer, 1.0, floor / optimizer.defaults["lr"], decay)
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [steps - decay])


class Optimizer:
    """Sparse tables move by plain SGD or by SparseAdam, with neither decay nor clipping."""

    def __init__(self, case: Config, model: Model, steps_per_epoch: int) -> None:
        options: Config = {"weight_decay": 0.0} | case["optimizer"]
        kind, no_decay, groups = options.pop("type"), options.pop("no_decay", []), options.pop("groups", [])
        self.clip_norm, adamw_for = options.pop("clip_norm", None), options.pop("adamw_for", [])
        self.dense: list[Tensor] = []
        plain: list[Config] = []
        matrices: list[Config] = []
        tables: list[Config] = []
        self.matrices: list[tuple[Tensor, Tensor]] = []
        for layer, module in model.modules.items():
            for name, parameter in module.named_parameters():
                own: Config = next((group for group in groups if is_under(f"{layer}.{name}", group["match"])), {})
                group = {"params": [parameter]} | {key: value for key, value in own.items() if key != "match"}
                if getattr(module, "sparse", False):
                    tables.append(group)
                elif all(parameter is not other for other in self.dense):
                    self.dense.append(parameter)
                    roles = {"biases": "bias" in name, "norms": isinstance(module, NORMS)}
                    if any(roles[role] for role in no_decay):
                        group |= {"weight_decay": 0.0, "always_adapt": False}
                    if kind == "muon" and parameter.dim() > 1 and not is_under(layer, adamw_for):
                        # PyTorch takes only matrices, so a filter goes in as one that shares its memory.
                        self.matrices.append((parameter, parameter.detach().view(len(parameter), -1)))
                        matrices.append(group | {"params": [self.matrices[-1][1]]})
                    else:
                        plain.append(group)
        self.parts: list[optim.Optimizer] = []
        if kind == "muon":
            own = {"adjust_lr_fn": "match_rms_adamw"} | {key: options.pop(key) for key in MUON_KEYS if key in options}
            self.parts.append(optim.Muon(matrices, options["lr"], options["weight_decay"], **own))
        if kind == "lamb":
            self.parts.append(Lamb(plain, max_grad_norm=None, always_adapt=True, **options))
        else:
            self.parts.append(OPTIMIZERS.get(kind, optim.AdamW)(plain, **options))
        if tables:
            make, keys = (optim.SGD, {"lr"}) if kind == "sgd" else (optim.SparseAdam, {"lr", "betas", "eps"})
            self.parts.append(make(tables, **{key: options[key] for key in keys & options.keys()}))
        steps = case["train"]["epochs"] * steps_per_epoch
        self.schedules = [scheduler(case.get("schedule", {}), part, steps, steps_per_epoch) for part in self.parts]
        self.parameters = nn.ParameterList(self.dense)
        self.average = None
        if "ema" in case:
            self.average = swa_utils.AveragedModel(
                self.parameters, avg_fn=swa_utils.get_ema_avg_fn(case["ema"]["decay"])
            )

    def step(self) -> None:
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.dense, self.clip_norm)
        for parameter, matrix in self.matrices:
            assert parameter.grad is not None
            matrix.grad, parameter.grad = parameter.grad.reshape(matrix.shape), None
        # Muon would round to bf16, which hides all but the first two digits.
        with mock.patch.object(Tensor, "bfloat16", lambda tensor: tensor.clone()):
            for part in self.parts:
                part.step()
                part.zero_grad()
        for schedule in self.schedules:
            if not isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                schedule.step()
        if self.average is not None:
            self.average.update_parameters(self.parameters)

    def end_epoch(self, validation_loss: float) -> None:
        for schedule in self.schedules:
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                schedule.step(validation_loss)

    def adopt_average(self) -> None:
        if self.average is not None:
            self.parameters.load_state_dict(self.average.module.state_dict())
