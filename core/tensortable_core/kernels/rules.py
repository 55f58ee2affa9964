"""The arithmetic of `add` and of each optimizer's step, on rows that have been gathered."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensortable_core.arrays import Indices, Mask, Numbers
from tensortable_core.limits import KIB
from tensortable_core.optimizers import Adagrad, Adam, Ftrl, Optimizer, RowwiseAdagrad, Sgd

# A rule makes many passes, so it goes in blocks that stay in the cache with their temporaries.
_BLOCK_BYTES = 256 * KIB


def summed(rows: Numbers, last: Indices | None, dtype: np.typing.DTypeLike) -> Numbers:
    """Sums the rows of each repeated key. With no repeats, the result may be `rows` itself."""
    if last is None:
        return rows.astype(dtype, copy=False)
    is_last = last == np.arange(len(last))
    kept, others = is_last.nonzero()[0], (~is_last).nonzero()[0]
    totals: Numbers = rows.take(kept, axis=0).astype(dtype, copy=False)
    others = others.take(last.take(others).argsort(kind="stable"))
    groups = last.take(others)
    starts = np.diff(groups, prepend=-1).nonzero()[0]
    repeats = rows.take(others, axis=0).astype(dtype, copy=False)
    totals[kept.searchsorted(groups.take(starts))] += np.add.reduceat(repeats, starts, 0, dtype)
    return totals


def add_integers(rows: Numbers, deltas: Numbers, last: Indices | None) -> Mask:
    """Adds in place, and says where the sum did not fit."""
    rough = summed(deltas, last, np.float64) + rows
    rows += summed(deltas, last, rows.dtype)
    # A sum that wrapped is off by the dtype's whole range, which rounding cannot hide.
    overflows: Mask = np.abs(rough - rows) > 2.0 ** (8 * rows.itemsize - 1)
    return overflows


def step(
    optimizer: Optimizer, lr: float, number: int, w: Numbers, state: Sequence[Numbers], g: Numbers
) -> None:
    """Makes optimizer step `number`, from 1, in place on the rows `w` and their state."""
    count = max(_BLOCK_BYTES // max(w[:1].nbytes, 1), 1)
    for start in range(0, len(w), count):
        span = slice(start, start + count)
        # A rule overwrites its gradients. The copy is also aligned, which a message need not be.
        rows, gradients, slots = w[span], g[span].copy(), [array[span] for array in state]
        if not isinstance(optimizer, Ftrl) and optimizer.weight_decay:
            rows *= 1 - lr * optimizer.weight_decay
        match optimizer:
            case Sgd():
                _sgd(optimizer, lr, rows, gradients, *slots)
            case Adagrad():
                _adagrad(optimizer, lr, rows, gradients, *slots)
            case RowwiseAdagrad():
                _rowwise_adagrad(optimizer, lr, rows, gradients, *slots)
            case Adam():
                correction = math.sqrt(1 - optimizer.beta2**number) / (1 - optimizer.beta1**number)
                _adam(optimizer, lr * correction, rows, gradients, *slots)
            case Ftrl():
                _ftrl(optimizer, lr, rows, gradients, *slots)


def _sgd(sgd: Sgd, lr: float, w: Numbers, g: Numbers, u: Numbers | None = None) -> None:
    if u is not None:
        u *= sgd.momentum
        u += g
        g = g + sgd.momentum * u if sgd.nesterov else u.copy()
    g *= lr
    w -= g


def _adagrad(adagrad: Adagrad, lr: float, w: Numbers, g: Numbers, a: Numbers) -> None:
    scratch = np.square(g)
    a += scratch
    np.sqrt(a, out=scratch)
    scratch += adagrad.epsilon
    g /= scratch
    g *= lr
    w -= g


def _rowwise_adagrad(
    adagrad: RowwiseAdagrad, lr: float, w: Numbers, g: Numbers, a: Numbers
) -> None:
    # This is a view, as the gradients are a contiguous copy.
    flat = g.reshape(len(g), -1)
    a += np.square(flat).sum(axis=1) / max(flat.shape[1], 1)
    flat /= (np.sqrt(a) + adagrad.epsilon)[:, None]
    g *= lr
    w -= g


def _adam(adam: Adam, lr: float, w: Numbers, g: Numbers, m: Numbers, v: Numbers) -> None:
    scratch = g - m
    scratch *= 1 - adam.beta1
    m += scratch
    g *= g
    g -= v
    g *= 1 - adam.beta2
    v += g
    np.sqrt(v, out=scratch)
    scratch += adam.epsilon
    np.divide(m, scratch, out=scratch)
    scratch *= lr
    w -= scratch


def _ftrl(ftrl: Ftrl, lr: float, w: Numbers, g: Numbers, a: Numbers, z: Numbers) -> None:
    before = a**-ftrl.lr_power
    a += g * g
    after = a**-ftrl.lr_power
    z += g - (after - before) / lr * w
    divisor = after / lr + 2 * ftrl.l2
    # The divisor is 0 only until an element's first gradient, when the row stays as it is.
    np.divide(z.clip(-ftrl.l1, ftrl.l1) - z, divisor, out=w, where=divisor != 0)
