"""The run file's arithmetic in plain float64 NumPy: linear, tanh and batch_norm, unshuffled, on any number of ranks."""

import copy
import itertools
import math
from dataclasses import dataclass, field

import numpy as np


def layers(config):
    for index, layer in enumerate(config["model"]):
        kind, options = (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))
        yield str(index), kind, options


def random_weights(config, width, seed=1):
    """Nothing starts at 0 or 1, where a missed term would not show."""
    random, tensors = np.random.default_rng(seed), {}
    for name, kind, options in layers(config):
        if kind == "linear":
            tensors[f"{name}.weight"] = random.normal(0, 0.5, (options["units"], width))
            width = options["units"]
            if options.get("bias", True):
                tensors[f"{name}.bias"] = random.normal(0, 0.5, width)
        elif kind == "batch_norm":
            for part in ("weight", "bias", "running_mean", "running_var"):
                tensors[f"{name}.{part}"] = random.uniform(0.5, 1.5, width)
    return tensors


def linear(tensors, name, _options, x, _training):
    weight, bias = tensors[f"{name}.weight"], tensors.get(f"{name}.bias")

    def backward(dy, gradients):
        rows = dy.reshape(-1, dy.shape[-1])
        gradients[f"{name}.weight"] = rows.T @ x.reshape(len(rows), -1)
        if bias is not None:
            gradients[f"{name}.bias"] = rows.sum(0)
        return dy @ weight

    return x @ weight.T + (0 if bias is None else bias), backward


def tanh(_tensors, _name, _options, x, _training):
    y = np.tanh(x)
    return y, lambda dy, _gradients: dy * (1 - y * y)


def batch_norm(tensors, name, options, x, training):
    running = tensors[f"{name}.running_mean"], tensors[f"{name}.running_var"]
    mean, variance = (x.mean(0), x.var(0)) if training else running
    if training and len(x) > 1:
        for statistic, seen in zip(running, (mean, x.var(0, ddof=1)), strict=True):
            statistic += options.get("momentum", 0.1) * (seen - statistic)
    spread = np.sqrt(variance + options.get("eps", 1e-5))
    unit, weight = (x - mean) / spread, tensors[f"{name}.weight"]

    def backward(dy, gradients):
        gradients[f"{name}.weight"], gradients[f"{name}.bias"] = (dy * unit).sum(0), dy.sum(0)
        return weight / spread * (dy - dy.mean(0) - unit * (dy * unit).mean(0))

    return unit * weight + tensors[f"{name}.bias"], backward


LAYERS = {"linear": linear, "tanh": tanh, "batch_norm": batch_norm}


def forward(config, tensors, x, training):
    tape = []
    for name, kind, options in layers(config):
        x, backward = LAYERS[kind](tensors, name, options, x, training)
        tape.append(backward)
    return x, tape


def loss_options(config):
    return {"type": config["loss"]} if isinstance(config["loss"], str) else config["loss"]


def summed_loss(config, z, y):
    """The sum over all targets, what a mean divides it by, and its gradient."""
    options = loss_options(config)
    if options["type"] == "cross_entropy":
        classes, smoothing = z.shape[-1], options.get("label_smoothing", 0)
        class_weights = np.array(options.get("class_weights", [1] * classes))
        log_p = z - np.logaddexp.reduce(z, axis=-1, keepdims=True)
        wanted = class_weights * ((1 - smoothing) * np.eye(classes)[y] + smoothing / classes)
        return -(wanted * log_p).sum(), class_weights[y].sum(), np.exp(log_p) * wanted.sum(-1, keepdims=True) - wanted
    error = z - y
    match options["type"]:
        case "mse":
            values, slope = error**2, 2 * error
        case "mae":
            values, slope = abs(error), np.sign(error)
        case "huber":
            slope = np.clip(error, -options.get("delta", 1), options.get("delta", 1))
            values = slope * (error - slope / 2)
        case "binary_cross_entropy":
            positive, p = options.get("pos_weight", 1) * y, 1 / (1 + np.exp(-z))
            values = positive * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
            slope = (1 - y) * p - positive * (1 - p)
    return values.sum(), values.size, slope


def learning_rate(config, step, steps):
    lr, options = config["optimizer"]["lr"], config.get("schedule", {})
    warmup, floor = options.get("warmup", 0), options.get("min_lr", 0)
    ramp, progress = ((step + 1) / warmup, 0) if step < warmup else (1, (step - warmup) / (steps - warmup))
    match options.get("type"):
        case "step":
            lr *= options.get("gamma", 0.1) ** (step // options["step_size"])
        case "linear":
            lr = floor + (lr - floor) * (1 - progress)
        case "cosine":
            lr = floor + (lr - floor) * (1 + math.cos(math.pi * progress)) / 2
    return ramp * lr


class Replica:
    def __init__(self, config, tensors):
        self.config, self.options, self.steps = config, config["optimizer"], 0
        self.tensors = copy.deepcopy(tensors)
        self.first, self.second = ({name: np.zeros_like(value) for name, value in tensors.items()} for _ in range(2))

    def arrays(self):
        return [*self.tensors.values(), *self.first.values(), *self.second.values()]

    def statistics(self):
        return [value for name, value in self.tensors.items() if ".running_" in name]

    def differentiate(self, x, y):
        z, tape = forward(self.config, self.tensors, x, training=True)
        loss, count, dy = summed_loss(self.config, z, y)
        gradients = {}
        for backward in reversed(tape):
            dy = backward(dy, gradients)
        return loss, count, gradients

    def decay(self, name):
        exempt = self.options.get("no_decay", [])
        is_norm = f"{name.rpartition('.')[0]}.running_mean" in self.tensors
        if ("biases" in exempt and name.endswith(".bias")) or ("norms" in exempt and is_norm):
            return 0
        return self.options.get("weight_decay", 0)

    def direction(self, name, gradient):
        options, first, second = self.options, self.first[name], self.second[name]
        momentum, eps = options.get("momentum", 0), options.get("eps", 1e-8)
        if options["type"] == "sgd":
            first[...] = momentum * first + gradient
            return gradient + momentum * first if options.get("nesterov") else first
        if options["type"] == "rmsprop":
            second += (1 - options.get("alpha", 0.99)) * (gradient**2 - second)
            first[...] = momentum * first + gradient / (np.sqrt(second) + eps)
            return first
        beta1, beta2 = options.get("betas", (0.9, 0.999))
        first += (1 - beta1) * (gradient - first)
        second += (1 - beta2) * (gradient**2 - second)
        return first / (1 - beta1**self.steps) / (np.sqrt(second / (1 - beta2**self.steps)) + eps)

    def step(self, parts, lr):
        """One step on the mean gradient of `parts`, which are results of `differentiate`. Gives its norms."""
        self.steps += 1
        count = sum(part[1] for part in parts)
        gradients = {name: sum(part[2][name] for part in parts) / count for name in parts[0][2]}
        norm = math.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        clip = min(1, self.options.get("clip_norm", math.inf) / (norm + 1e-6))
        before = copy.deepcopy(self.tensors)
        for name, gradient in gradients.items():
            value = self.tensors[name]
            decay = self.decay(name) * value
            if self.options["type"] == "adamw":
                value -= lr * (self.direction(name, clip * gradient) + decay)
            else:
                value -= lr * self.direction(name, clip * gradient + decay)
        moved = math.sqrt(sum(((self.tensors[name] - before[name]) ** 2).sum() for name in gradients))
        return {"gradient_norm": norm, "update_norm": moved}


@dataclass
class History:
    """What the metrics must show. `shares` has a list of (samples, score) for each rank."""

    shares: list
    windows: list = field(default_factory=list)
    validations: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)


def evaluate(config, tensors, x, y):
    z, _ = forward(config, tensors, x, training=False)
    loss, count, _ = summed_loss(config, z, y)
    scores = {"samples": len(x), "loss": loss / count}
    match loss_options(config)["type"]:
        case "cross_entropy":
            scores["accuracy"] = (z.argmax(-1) == y).mean()
        case "binary_cross_entropy":
            scores["accuracy"] = ((z > 0) == (y > 0.5)).mean()
    return scores


def average(replicas, active, arrays):
    means = [np.mean(copies, axis=0) for copies in zip(*(arrays(replicas[rank]) for rank in active), strict=True)]
    for replica in replicas:
        for array, mean in zip(arrays(replica), means, strict=True):
            array[...] = mean


class PowerSgd:
    """As in the paper, for the tensors that `factors` names. The others are summed whole."""

    def __init__(self, factors):
        self.factors, self.residuals = {name: factor.T for name, factor in factors.items()}, {}

    def sum(self, name, terms):
        if name not in self.factors:
            return sum(terms)
        matrices = [term + self.residuals.get((name, rank), 0) for rank, term in enumerate(terms)]
        p = np.linalg.qr(sum(matrix @ self.factors[name] for matrix in matrices))[0]
        for rank, matrix in enumerate(matrices):
            self.residuals[name, rank] = matrix - p @ (matrix.T @ p).T
        self.factors[name] = sum(matrix.T @ p for matrix in matrices)
        return p @ self.factors[name].T


class OuterOptimizer:
    """Averages the replicas' change since the anchor, and leaves their optimizer state alone."""

    def __init__(self, options, compressor):
        self.options, self.compressor, self.velocity = options or {"lr": 1, "momentum": 0}, compressor, {}

    def step(self, replicas, active, anchor):
        for name in (name for name in anchor if ".running_" not in name):
            weights = [(rank in active) / len(active) for rank in range(len(replicas))]
            changes = [w * (replica.tensors[name] - anchor[name]) for w, replica in zip(weights, replicas, strict=True)]
            change, momentum = self.compressor.sum(name, changes), self.options["momentum"]
            self.velocity[name] = momentum * self.velocity.get(name, 0) + change
            for replica in replicas:
                replica.tensors[name] = anchor[name] + self.options["lr"] * (change + momentum * self.velocity[name])


def drift(replicas, active):
    names = [name for name in replicas[0].tensors if ".running_" not in name]
    flat = np.array([np.concatenate([replicas[rank].tensors[name].ravel() for name in names]) for rank in active])
    return math.sqrt(flat.var(0).sum() / (flat.mean(0) ** 2).sum())


def train(config, start, data, ranks, validation=None, factors=None):
    """`factors` are PowerSGD's at the start."""
    x, y = data
    size = config["data"].get("batch_size") or ranks * config["data"]["batch_size_per_rank"]
    epoch = np.split(np.arange(len(x)), range(size, len(x), size))
    iterations = config["train"].get("iterations") or config["train"]["epochs"] * len(epoch)
    sync = config.get("sync", {})
    warmup, local_steps = min(sync.get("warmup", 0), iterations), sync.get("average") == "parameters"
    starts = [*range(warmup), *range(warmup, iterations, sync.get("every", 1))]
    compressor = PowerSgd(factors or {})
    outer = OuterOptimizer(sync.get("outer"), compressor) if factors or "outer" in sync else None
    replicas, history = [Replica(config, start) for _ in range(ranks)], History([[] for _ in range(ranks)])
    for window, (begin, end) in enumerate(itertools.pairwise([*starts, iterations])):
        parts, active, anchor = [], set(), copy.deepcopy(replicas[0].tensors)
        for iteration, rank in itertools.product(range(begin, end), range(ranks)):
            rows = np.array_split(epoch[iteration % len(epoch)], ranks)[rank]
            if len(rows) == 0:
                history.shares[rank].append((0, None))
                continue
            part = replicas[rank].differentiate(x[rows], y[rows])
            history.shares[rank].append((len(rows), part[0] / part[1]))
            parts.append(part)
            active.add(rank)
            if local_steps:
                lr = learning_rate(config, iteration, iterations)
                replicas[rank].step([part], lr)
        score = sum(part[0] for part in parts) / sum(part[1] for part in parts)
        figures = {"iteration": end, "averaged_score": score}
        if not local_steps:
            lr = learning_rate(config, window, len(starts))
            if factors and begin >= warmup:
                # Only the sum matters to PowerSGD, not which rank holds which term.
                total = {name: compressor.sum(name, [sum(part[2][name] for part in parts)]) for name in parts[0][2]}
                parts = [(0, sum(part[1] for part in parts), total)]
            norms, *_ = [replica.step(parts, lr) for replica in replicas]
            figures |= norms if end == iterations else {}
        elif ranks > 1 and not factors:
            figures["drift"] = drift(replicas, active)
        is_plain = outer is None or begin < warmup
        if local_steps and not is_plain:
            outer.step(replicas, active, anchor)
        average(replicas, active, Replica.arrays if local_steps and is_plain else Replica.statistics)
        history.windows.append(figures | {"lr": lr})
        if validation and (end == iterations or end // len(epoch) > begin // len(epoch)):
            history.validations.append({"iteration": end} | evaluate(config, replicas[0].tensors, *validation))
    history.weights = replicas[0].tensors
    return history
