"""Small functions of x [N, 4, 6, 6], by theme. Each is checked for its value and its gradient."""

import math

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn

generator = torch.Generator().manual_seed(0)
ORDER = torch.tensor([3, 0, 5, 0, 2])
MATRIX = torch.randn(6, 6, generator=generator)
CHECKERS = MATRIX > 0
SPARSE = (torch.randn(5, 144, generator=generator) - 1).relu().to_sparse()


def positive(x):
    return x.abs() + 0.5


def unit(x):
    return 0.9 * x.tanh()


def labels(x, classes=4):
    return (x[:, 0] * 100).long() % classes


def rows(x):
    return x.flatten(1)


def regular(x):
    """Well-conditioned matrices whose rows have to be swapped."""
    return x[:, 0, :4, :4] + 8 * torch.eye(4).roll(1, 0)


def spectrum(x):
    return torch.complex(x, x.flip(1).sin())


def changed(change):
    """A case that changes a copy of x in place."""

    def case(x):
        y = x * 1
        change(y, x)
        return y

    return case


def without_gradient(y, x):
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)


def through_views(y, x):
    part = y.transpose(1, 3)[:, 1::2]
    y.mul_(2)
    part += x[:, :3, :, :].sum((1, 2, 3), keepdim=True)


def masked_update(y, x):
    y[x > 0] = x[x > 0].log() * 2
    y[x < -1] += 3


def two_corners(x):
    modes = torch.fft.rfft2(x.view(-1, 12, 12))
    kept = torch.zeros_like(modes)
    kept[:, :2, :3] = modes[:, :2, :3] * 2j
    kept[:, -2:, :3] = modes[:, -2:, :3] ** 2
    return torch.fft.irfft2(kept)


def slope(function):
    """The derivative with respect to the input, as in a physics-informed loss."""

    def case(x):
        (gradient,) = torch.autograd.grad(function(x).sin().sum(), x, create_graph=True)
        return gradient

    return case


def per_sample(function):
    return lambda x: function(x).expand(len(x))


ELEMENTWISE = {
    **{
        name: getattr(torch, name)
        for name in ("exp", "expm1", "exp2", "sin", "cos", "atan", "sinh", "cosh", "asinh", "erf", "erfc", "sinc")
    },
    **{
        name: lambda x, name=name: getattr(torch, name)(positive(x))
        for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal", "lgamma", "digamma")
    },
    **{name: lambda x, name=name: getattr(torch, name)(unit(x)) for name in ("tan", "asin", "acos", "atanh", "erfinv")},
    **{
        name: getattr(F, name)
        for name in ("gelu", "silu", "mish", "elu", "selu", "celu", "softsign", "tanhshrink", "glu", "normalize")
    },
    "tanh_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "softplus": lambda x: F.softplus(60 * x, beta=2),
    "large_elu": lambda x: F.elu(100 * x),
    "powers": lambda x: x**3 + positive(x) ** 1.7 + positive(x) ** -0.5 + 2**x + positive(x) ** x,
    "arithmetic": lambda x: torch.addcdiv(1 - x, x, positive(x), value=3).sub(x.flip(1), alpha=2).lerp(x, 0.3),
    "atan2": lambda x: torch.atan2(x, x.flip(1)) + torch.hypot(x, x.flip(2)),
    "remainders": lambda x: x % 0.7 + x % -0.6 + x.fmod(0.3) + (x // 0.4).detach() + x.div(0.3, rounding_mode="trunc"),
    "integers": lambda x: (labels(x, 50) - 25) // 4 * 100 + (labels(x, 50) - 25) % 7,
    "bits": lambda x: (
        ((labels(x, 50) - 9) & labels(-x, 31)) + (labels(x, 9) ^ 5) + (labels(x) << 2) + (labels(x, 50) >> 1)
    ),
    "logic": lambda x: ((x > 0) & (x < 1)) | ~(x >= -1) ^ (x.flip(1) != 0),
    "non_finite": lambda x: x.masked_fill(x > 1, math.nan).masked_fill(x < -1, math.inf).nan_to_num(2, 3),
    "logaddexp": lambda x: torch.logaddexp(x, x.flip(1)),
    "xlogy": lambda x: torch.xlogy((x > 0).float(), positive(x)),
    "logit": lambda x: torch.logit(x.sigmoid(), 1e-3),
    "normal_cdf": lambda x: torch.special.ndtr(x),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(2) + F.softmin(x, 3),
    "casts": lambda x: x.double().sin().float() + (x * 3).int() + x.bool(),
    "batch_size": lambda x: x / len(x) + x * len(x) ** -0.5 + 1 / (len(x) * (len(x) - 1)) + torch.tensor(len(x) / 2),
    "detach": lambda x: x * x.detach() + x.data.sin() + torch.nansum(x.detach()[..., None], -1),
    "new_leaf": lambda x: x * x.detach().requires_grad_().view_as(x),
}

# x holds multiples of a half here, so it lies on the kinks and has ties.
KINKS = {
    **{
        name: getattr(F, name)
        for name in ("relu", "leaky_relu", "hardtanh", "hardshrink", "softshrink", "logsigmoid", "elu")
    },
    **{name: getattr(torch, name) for name in ("abs", "sign", "floor", "ceil", "round", "trunc", "frac")},
    "relu6": lambda x: F.relu6(4 * x),
    "hardsigmoid": lambda x: F.hardsigmoid(2 * x),
    "hardswish": lambda x: F.hardswish(2 * x),
    "threshold": lambda x: F.threshold(x, 0.5, 2),
    "clamp": lambda x: x.clamp(-0.5, 1) + x.clamp_min(0) + x.clamp(max=0.5),
    "clamp_by_tensor": lambda x: x.clamp(min=x.flip(1)) + 2 * x.fmin(x.flip(2)),
    "maximum": lambda x: torch.maximum(x, x.flip(1)) + 2 * torch.minimum(x, x.flip(2)),
    "amax": lambda x: x.amax((2, 3)) + x.amin((2, 3)),
    "max": lambda x: (*x.max(2), *x.min(1, keepdim=True), x.argmax(3)),
    "norm_of_zeros": lambda x: x[:, :1].norm(dim=1) + x[:, :2].std(1) + x[:, :2].norm(3, dim=1),
    "product": lambda x: (x.prod(1), x.cumprod(2)),
    "stable_sort": lambda x: x.sort(dim=2, descending=True, stable=True),
    "max_pool": lambda x: F.max_pool2d(x, 2, return_indices=True),
    "cummax": lambda x: x.cummax(2),
    "scatter_max": lambda x: x.scatter_reduce(
        2, labels(x)[:, None].expand_as(x), x.flip(1), "amax", include_self=False
    ),
    "saturated_bce": lambda x: F.binary_cross_entropy(
        (x.clamp(min=-1) * 50).sigmoid(), (x.flip(1) > 0).float(), reduction="none"
    ),
}

REDUCTIONS = {
    "sums": lambda x: x.sum((1, 3)) + x.mean((1, 2)) + x.sum() + x.mean(0).sum(),
    "moments": lambda x: (x.var(1), x.std((2, 3), correction=0), *torch.var_mean(x, 2), x - x.std(0)),
    "norms": lambda x: x.norm(dim=1) + x.norm(1, dim=1) + x.norm(math.inf, dim=1) + torch.linalg.norm(x, dim=1),
    "logsumexp": lambda x: (x.logsumexp((1, 2)), x.logcumsumexp(2)),
    "any": lambda x: ((x > 1).any(1), (x > -1).all(2), (x > 0).sum(3), x.count_nonzero(1)),
    "cumsum": lambda x: (x.cumsum(1), (x > 0).cumsum(3), x.diff(dim=2)),
    "order": lambda x: (*x.topk(2, 2), *x.sort(1), *x.kthvalue(2, 3), *x.median(2), x.argmin(1)),
    "whole": lambda x: x.max() + x * x.min() + x.median(),
    "aminmax": lambda x: torch.aminmax(x.detach(), dim=1),
    "quantile": lambda x: x.quantile(0.3, dim=2),
    "bucketize": lambda x: (torch.bucketize(x, torch.linspace(-1, 1, 5)), torch.searchsorted(x.sort().values, x + 0.1)),
    "products": lambda x: (x @ MATRIX, x @ x.mT, x @ MATRIX[0], torch.einsum("nchw,ndhw->ncd", x, x)),
    "baddbmm": lambda x: torch.baddbmm(x[:, 0], x[:, 1], x[:, 2], beta=0.5, alpha=2),
    "across_samples": lambda x: (rows(x) @ rows(x).T / 100 - torch.eye(len(x))).logsumexp(1),
    "off_diagonal": lambda x: (rows(x) @ rows(x).T / 100)[~torch.eye(len(x), dtype=bool)].view(len(x), -1).logsumexp(1),
    "distances": lambda x: (
        torch.cdist(x[:, 0], x[:, 1]),
        torch.cdist(x.view(-1, 48, 3)[:, :30], x.view(-1, 48, 3)[:, 30:]),
    ),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(2)) + F.pairwise_distance(x, x.flip(1)).sum(1, keepdim=True),
    "cross": lambda x: torch.linalg.cross(x[..., :3], x[..., 3:]),
    "gradient": lambda x: torch.gradient(x, dim=(2, 3)),
    "trapezoid": lambda x: torch.trapezoid(x, dim=2),
}

LAYOUT = {
    "views": lambda x: x.permute(0, 3, 1, 2)[:, 1::2, :, -1].reshape(len(x), -1),
    "channels_last": lambda x: (x.contiguous(memory_format=torch.channels_last) * 2).flatten(1),
    "unfold": lambda x: (x.unfold(2, 3, 2), F.unfold(x, 3, padding=1, stride=2), x.diagonal(1, 2, 3)),
    "fold": lambda x: F.fold(x.view(-1, 36, 4), (4, 4), 3),
    "join": lambda x: (torch.cat([x, x[:, :0], x[:, :1] > 0], 1), torch.stack(x.chunk(2, 1), -1)),
    "copies": lambda x: (x * torch.stack([MATRIX[None]] * len(x)), torch.cat([x] * 3, -2)),
    "repeat": lambda x: (x.repeat(1, 2, 1, 3), x.repeat_interleave(2, 2), x.tile(2)),
    "repeat_by_counts": lambda x: x.repeat_interleave(torch.tensor([1, 0, 2, 3]), 1),
    "roll": lambda x: (x.roll((1, -2), (2, 3)), x.roll(1, 0), x.roll(2, 0), x.flip(0, 2), x.rot90(1, (2, 3))),
    **{
        f"pad_{mode}": lambda x, mode=mode: F.pad(x, (2, 1, 0, 3), mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "pad_and_crop": lambda x: F.pad(x, (-1, 2, 1, -2), value=3),
    "triangles": lambda x: x.tril(1) + x.triu() + torch.diag_embed(x[..., 0]),
    "shuffles": lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3), F.channel_shuffle(x, 2)),
    "factories": lambda x: x + torch.arange(len(x)).view(-1, 1, 1, 1) + x.new_ones(6) + torch.hann_window(6),
    "arange": lambda x: x[:, 0, 0, 0] + torch.arange(0.5, len(x)),
    "set_slice": changed(lambda y, x: y[:, 1:3, ::2].copy_(x[:, :2, :3].sin())),
    "set_mask": changed(lambda y, x: y.__setitem__(x > 0.5, 2)),
    "set_constant_mask": changed(lambda y, x: y.__setitem__((..., CHECKERS), x[..., CHECKERS] * 3)),
    "set_index": changed(lambda y, x: y.__setitem__((slice(None), slice(None), ORDER[:3]), x[:, :, :3] * 2)),
    "masked_update": changed(masked_update),
    "through_views": changed(through_views),
    "without_gradient": changed(without_gradient),
    "in_place": changed(lambda y, x: y.addcmul_(x, x).clamp_(max=2)[:, 0].zero_()),
    "out": lambda x: torch.add(x.detach(), 1, out=torch.empty(0)) * x,
    "index": lambda x: (x[:, :, ORDER], x[:, ORDER % 4, :, -ORDER].transpose(0, 1), x[:, :, ORDER[:, None], ORDER]),
    "index_by_data": lambda x: x[torch.arange(len(x)), labels(x)[:, 0, 0]],
    "gather": lambda x: (
        x.gather(1, labels(x)[:, None, :3]),
        x.index_select(3, ORDER),
        x.take_along_dim(x.argsort(2), 2),
    ),
    "scatter": lambda x: (
        x.scatter(1, labels(x)[:, None], 1.0),
        x.scatter(3, x.argsort(3)[:, :2, :, :3], x[:, 2:, :, 3:]),
    ),
    **{
        f"scatter_{how}": lambda x, how=how: x.scatter_reduce(2, labels(x)[:, None].expand_as(x), x.sin(), how)
        for how in ("sum", "mean", "amin")
    },
    "index_add": lambda x: (x.index_add(2, ORDER, x[:, :, :5], alpha=2), x.index_fill(3, ORDER[:2], 1)),
    "index_copy": lambda x: x.index_copy(2, ORDER[:3], x[:, :, 3:].cos()),
    "accumulate": lambda x: x.index_put((torch.arange(len(x))[:, None], ORDER % 4), x[:, :1].cos(), accumulate=True),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.cos()),
    "one_hot": lambda x: F.one_hot(labels(x), 4),
}

MATRICES = {
    "solve": lambda x: (
        torch.linalg.solve(regular(x), x[:, 1, :4]),
        torch.linalg.solve(regular(x), x[:, 1, 0, :4]),
        torch.linalg.solve(regular(x), x[:, 1, :, :4], left=False),
    ),
    "inverse": lambda x: torch.linalg.inv(regular(x)),
    "determinant": lambda x: (torch.linalg.det(regular(x) / 5), *torch.linalg.slogdet(regular(x))),
    "triangular": lambda x: torch.linalg.solve_triangular(x[:, 0], x[:, 1], upper=True, unitriangular=True),
    "gaussian": lambda x: torch.distributions.MultivariateNormal(x[:, 1, 0, :4], regular(x) @ regular(x).mT).log_prob(
        x[:, 2, 0, :4]
    ),
    "sparse": lambda x: torch.stack([torch.sparse.mm(SPARSE, rows(x).T).T, (SPARSE @ rows(x).T.sin()).T], 1),
    "bincount": lambda x: x * torch.bincount(labels(x).flatten(), minlength=6),
}

RESAMPLING = {
    **{
        f"{mode}_{size}": lambda x, mode=mode, size=size: F.interpolate(x, size, mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for size in ((12, 18), (4, 7))
    },
    "corners": lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
    "scale": lambda x: F.interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
    "antialias": lambda x: F.interpolate(x, (2, 4), mode="bicubic", antialias=True),
    "linear": lambda x: F.interpolate(x.flatten(2), 50, mode="linear"),
    "trilinear": lambda x: F.interpolate(x[:, None], (5, 6, 9), mode="trilinear"),
    "adaptive_average": lambda x: (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool3d(x[:, None], (3, 1, 4))),
    "adaptive_max": lambda x: (*F.adaptive_max_pool2d(x, (4, 3), True), F.adaptive_max_pool1d(x.flatten(2), 1)),
    "max_pool": lambda x: (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.max_pool1d(x[:, 0], 2, 1, dilation=2),
        F.max_pool3d(x, 2),
    ),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "average_pool": lambda x: (
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool1d(x[:, 0], 4, ceil_mode=True),
    ),
    **{
        f"grid_{mode}_{padding}": lambda x, mode=mode, padding=padding: F.grid_sample(
            x, x[:, :2].movedim(1, -1), mode, padding, align_corners=padding == "border"
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
    },
    "grid_3d": lambda x: F.grid_sample(x[:, None], x.view(-1, 2, 4, 6, 3), align_corners=False),
    "affine_grid": lambda x: F.affine_grid(x[:, 0, :2, :3], x.shape, align_corners=False),
}

COMPLEX = {
    "arithmetic": lambda x: (spectrum(x) * spectrum(x.flip(2)).conj() + 2j) / (spectrum(x) + 5) - x,
    "polar": lambda x: (
        spectrum(x).abs(),
        spectrum(x).angle(),
        torch.polar(positive(x), x.flip(1)),
        spectrum(x).exp() ** 2,
    ),
    "product": lambda x: torch.einsum("nchw,ncwv->nchv", spectrum(x), spectrum(x).conj()),
    "views": lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 72, 2)) * 1j).flatten(1),
    "parts": lambda x: spectrum(x).conj().imag + spectrum(x).sum(1, keepdim=True).real,
    "assign": lambda x: changed(lambda y, z: y[:, :2].copy_(z[:, 2:] * 1j))(spectrum(x)),
    "fft": lambda x: (
        torch.fft.fft(x),
        torch.fft.ifft2(spectrum(x), norm="ortho"),
        torch.fft.fftshift(torch.fft.rfftn(x, dim=(1, 2, 3)), 2),
    ),
    "inverse": lambda x: (
        torch.fft.irfft2(spectrum(x)),
        torch.fft.irfft(spectrum(x), 7, 2),
        torch.fft.hfft(spectrum(x)),
    ),
    "two_factors": lambda x: (torch.fft.rfft(rows(x)), torch.fft.irfft(rows(spectrum(x)))),
    "prime": lambda x: torch.fft.fft(rows(spectrum(x)), 521),
    "few_modes": lambda x: torch.fft.irfft2(torch.fft.rfft2(x)[..., 1:4, :2] * 2j, (6, 6)),
    "two_corners": two_corners,
    "shifted_modes": lambda x: torch.fft.fftshift(torch.fft.fft2(spectrum(x)), (2, 3))[..., 2:5, 1:4] * 1j,
    "axis_by_axis": lambda x: torch.fft.irfft(torch.fft.ifft(F.pad(spectrum(x), (0, 9, 3, 5)), dim=2)),
    "stft": lambda x: torch.stft(rows(x), 16, window=torch.hann_window(16), return_complex=True).abs(),
}

RANDOM = {
    "dropout": lambda x: (
        F.dropout(x, 0.3),
        F.dropout2d(x, 0.5),
        F.alpha_dropout(x, 0.2, True),
        torch.native_dropout(x, 0.4, True)[0],
    ),
    "uniform": lambda x: x * torch.rand_like(x) + torch.empty(6).uniform_(-2, 3) + torch.rand(()),
    "normal": lambda x: (
        x * torch.randn(len(x), 1, 1, 1) + torch.normal(x.detach(), 2) + torch.empty_like(x).normal_(1, 3)
    ),
    "bernoulli": lambda x: x * torch.bernoulli(x.detach().sigmoid()),
    "integers": lambda x: x * torch.randint(3, 1000, x.shape),
    "mixup": lambda x: x[torch.randperm(len(x))],
    "gumbel": lambda x: F.gumbel_softmax(x, hard=True),
    "categorical": lambda x: torch.multinomial(rows(x).softmax(1), 3, True),
    "reparameterised": lambda x: torch.distributions.Normal(x, positive(x)).rsample(),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.3),
    "layer_drop": lambda x: 0 * x if torch.rand([]) < 0.0 else x,
}

LOSSES = {
    "cross_entropy": per_sample(
        lambda x: F.cross_entropy(x, labels(x), MATRIX[0, :4].abs(), ignore_index=1, label_smoothing=0.1)
    ),
    "soft_labels": lambda x: F.cross_entropy(x, x.flip(2).softmax(1), reduction="none"),
    "bce": lambda x: F.binary_cross_entropy(x.sigmoid(), x.flip(1).sigmoid(), reduction="none"),
    "with_logits": per_sample(
        lambda x: F.binary_cross_entropy_with_logits(x, x.flip(1).sigmoid(), pos_weight=MATRIX.abs())
    ),
    **{
        name: per_sample(lambda x, name=name: getattr(F, name)(x, x.flip(1).sin()))
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss")
    },
    "kl": per_sample(lambda x: F.kl_div(x.log_softmax(1), x.flip(2).softmax(1), reduction="batchmean")),
    "gaussian": per_sample(lambda x: F.gaussian_nll_loss(x, x.flip(1), positive(x))),
    "triplet": per_sample(lambda x: F.triplet_margin_loss(x[:, 0], x[:, 1], x[:, 2])),
    "margin": per_sample(lambda x: F.multi_margin_loss(x[:, :, 0, 0], labels(x)[:, 0, 0])),
    "log_prob": lambda x: torch.distributions.StudentT(positive(x), x, positive(x.flip(1))).log_prob(x.flip(2)),
    "categorical": lambda x: torch.distributions.Categorical(logits=x.movedim(1, -1)).log_prob(labels(x)),
    "masked_mean": per_sample(lambda x: (x[x > 0].log() - x.flip(1)[x > 0]).square().mean()),
    "masked_mse": per_sample(lambda x: F.mse_loss(x[x > 0], x.masked_fill(x <= 0, math.nan).sin().detach()[x > 0])),
    "masked_rows": per_sample(lambda x: F.cross_entropy(x.movedim(1, -1)[x[:, 1] > 0], labels(x)[x[:, 1] > 0])),
    "masked_columns": per_sample(lambda x: x[x[..., 0] > 0, 1:3].softmax(1)[:, 0].sum()),
    "masked_select": per_sample(lambda x: x.masked_select(x[:, :1] > 0).abs().sum()),
    "slope_tanh": slope(lambda x: (x @ MATRIX).tanh()),
    "second_slope": slope(slope(lambda x: (x[:, 1:] @ MATRIX).sigmoid() * x[:, :1])),
    "slope_activations": slope(
        lambda x: F.gelu(x) + F.silu(x) + F.softplus(x) + F.elu(x) + F.leaky_relu(x) + x.softmax(1)
    ),
    "slope_layers": slope(lambda x: F.layer_norm(F.conv2d(x, MATRIX.view(1, 4, 3, 3), stride=2, padding=1), [3])),
}


class Calls(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


def layers():
    def steps(x):
        return x.view(-1, 6, 24)

    def recurrent(layer):
        return Calls(layer, lambda layer, x: torch.utils._pytree.tree_map(batch_first, layer(steps(x))))

    def batch_first(y):
        return y if y.shape[1] == 6 and y.shape[2] > 4 else y.transpose(0, 1)

    parametrize = nn.utils.parametrizations
    return {
        "grouped": nn.Conv2d(4, 6, 3, 2, 2, 2, groups=2),
        "same": nn.Conv2d(4, 4, 2, padding="same", padding_mode="reflect"),
        "transposed": nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        "one_axis": nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5), nn.InstanceNorm1d(3, affine=True), nn.PReLU(3)),
        "three_axes": nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 3, bias=False), nn.BatchNorm3d(2)),
        "batch_norm_twice": Calls(nn.BatchNorm2d(4, affine=False), lambda layer, x: layer(layer(x).exp())),
        "batch_norm_untracked": nn.BatchNorm2d(4, track_running_stats=False),
        "instance_norm_tracked": nn.InstanceNorm2d(4, track_running_stats=True),
        "norms": nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm([6, 6]), nn.RMSNorm(6), nn.LocalResponseNorm(2)),
        "weight_norm": parametrize.weight_norm(nn.Conv2d(4, 2, 3)),
        "spectral_norm": parametrize.spectral_norm(nn.Linear(6, 5)),
        "bilinear": Calls(nn.Bilinear(6, 6, 3), lambda layer, x: layer(x, x.flip(1))),
        "embedding": Calls(nn.Embedding(4, 3, padding_idx=1), lambda layer, x: layer(labels(x))),
        "bag": Calls(nn.EmbeddingBag(4, 3, padding_idx=1), lambda layer, x: layer(labels(x)[:, 0])),
        "decoder": Calls(
            nn.TransformerDecoderLayer(24, 2, 8, 0, batch_first=True),
            lambda layer, x: layer(
                steps(x), steps(x)[:, :4], MATRIX.triu(1) != 0, memory_key_padding_mask=x[:, :, 0, 0] > 3
            ),
        ),
        "attention_weights": Calls(
            nn.MultiheadAttention(24, 3, batch_first=True), lambda layer, x: layer(*[steps(x)] * 3)
        ),
        "trained_bias": lambda x: F.scaled_dot_product_attention(x, x.flip(1), x.sin(), x[:, :1]),
        "causal": lambda x: F.scaled_dot_product_attention(
            x[:, :, :4], x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
        ),
        "lstm": recurrent(nn.LSTM(24, 4, 2, batch_first=True, bidirectional=True, dropout=0.2)),
        "gru": recurrent(nn.GRU(24, 4, batch_first=True, bidirectional=True, bias=False)),
        "given_state": Calls(nn.GRU(24, 6, batch_first=True), lambda layer, x: layer(steps(x), x[None, :, 0, 0])[0]),
        "rnn": Calls(nn.RNN(24, 3, batch_first=True), lambda layer, x: layer(steps(x))[0]),
        "cell": Calls(nn.LSTMCell(144, 3), lambda layer, x: layer(rows(x))),
        "checkpoints": Calls(
            nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.2)),
            lambda layer, x: [
                torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=kind) for kind in (False, True)
            ],
        ),
    }
