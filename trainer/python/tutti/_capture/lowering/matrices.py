"""Solving, inverting and factoring small matrices, one column at a time."""

import torch
from torch import Tensor

from ..problems import Unsupported
from .registry import decomposes

_LARGEST = 64


def _columns(a: Tensor) -> range:
    if a.shape[-1] > _LARGEST or a.is_complex():
        raise Unsupported(f"it takes real matrices of up to {_LARGEST} rows")
    return range(a.shape[-1])


def _side_by_side(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_tensors(a[..., :1], b[..., :1])[0].shape[:-1]
    return torch.cat([a.expand(*batch, -1), b.expand(*batch, -1)], -1)


def _eliminate(system: Tensor, pivoting: bool = True) -> tuple[Tensor, Tensor]:
    """Gauss and Jordan's method on [a, b]. It gives the solution, and factors whose product is the determinant."""
    rows, factors = torch.arange(system.shape[-2])[:, None], []
    for k in _columns(system.mT):
        top, sign = system[..., k : k + 1, :], torch.ones(())
        if pivoting:
            best = system[..., k:, :1].abs().argmax(-2, keepdim=True) + k
            system, top = torch.where(rows == best, top, system), system.gather(-2, best.expand(top.shape))
            sign = torch.where(best == k, 1.0, -1.0)
        factors.append((top[..., :1] * sign)[..., 0])
        top = top[..., 1:] / top[..., :1]
        system = torch.where(rows == k, top, system[..., 1:] - system[..., :1] * top)
    return system, torch.cat(factors, -1)


@decomposes("_linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> Tensor:
    if not left:
        return _eliminate(_side_by_side(a.mT, b.mT))[0].mT
    if b.dim() == 1 or b.shape == a.shape[:-1]:
        return _eliminate(_side_by_side(a, b[..., None]))[0][..., 0]
    return _eliminate(_side_by_side(a, b))[0]


@decomposes("linalg_inv_ex")
def _invert(a: Tensor, check_errors: bool = False) -> Tensor:
    return _eliminate(_side_by_side(a, torch.eye(a.shape[-1])))[0]


@decomposes("_linalg_det")
def _determinant(a: Tensor) -> Tensor:
    return _eliminate(a)[1].prod(-1)


@decomposes("_linalg_slogdet")
def _log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    factors = _eliminate(a)[1]
    return factors.sign().prod(-1), factors.abs().log().sum(-1)


@decomposes("linalg_solve_triangular")
def _solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    a = a + torch.eye(a.shape[-1]) if unitriangular else a
    if left:
        return _eliminate(_side_by_side(a, b), pivoting=False)[0]
    return _eliminate(_side_by_side(a.mT, b.mT), pivoting=False)[0].mT


@decomposes("linalg_cholesky_ex")
def _cholesky(a: Tensor, upper: bool = False, check_errors: bool = False) -> Tensor:
    rest, columns = (a + a.mT) / 2, []  # PyTorch's gradient is symmetric.
    for k in _columns(a):
        column = rest[..., :1] / rest[..., :1, :1].sqrt()
        columns.append(torch.constant_pad_nd(column, (0, 0, k, 0)))
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
    lower = torch.cat(columns, -1)
    return lower.mT if upper else lower
