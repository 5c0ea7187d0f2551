"""The ops of `fr.random`. All are Threefry-2x32 of a counter, whose first word says what the bits are for."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ferrule.context import user_error
from ferrule.creation import arange
from ferrule.dialect.expr import Expr, product
from ferrule.dialect.indexing import Iota
from ferrule.dialect.random import Threefry
from ferrule.dialect.types import FLOATS, INTEGERS, Shape, accumulator, format_shape
from ferrule.dimension import as_shape, as_size, show_size
from ferrule.ops.assembly import stack
from ferrule.ops.elementwise import cos, log, maximum, sin, sqrt, where
from ferrule.ops.operation import operation
from ferrule.ops.shape import cut, with_shape
from ferrule.promotion import as_array, broadcast_together, convert
from ferrule.runtime.dtypes import as_dtype
from ferrule.tracer import Tracer, current_trace, supported_dtype

# Each use has counters of its own, so that a key's random values never repeat the keys made from it.
_DRAWING, _SPLITTING, _FOLDING = range(3)
_TWO = Expr.of(2)


def _threefry(key: Any, first: Any, second: Any) -> Tracer:
    """The two words for each counter, along a new last axis."""
    key = as_array(key)
    if key.type.shape != (_TWO,) or key.type.dtype != "uint32":
        raise user_error(TypeError, f"needs a key, which is a uint32[2] from fr.random.key or split, not {key.type}")
    key = convert(key, "int32")
    first, second = broadcast_together(convert(first, "int32"), convert(second, "int32"))
    return convert(key.trace.apply(Threefry, key0=key[0], key1=key[1], counter0=first, counter1=second), "uint32")


def _blocks(key: Any, use: int, count: Expr) -> Tracer:
    """The iota refuses more counters than fit 32 bits, so the stream never repeats."""
    return _threefry(key, use, current_trace().apply(Iota, axis=0, shape=(count,), dtype="int32"))


def _integer(value: Any, role: str) -> Tracer:
    scalar = as_array(value)
    if scalar.ndim or scalar.type.dtype not in INTEGERS:
        raise user_error(TypeError, f"{role} must be an integer scalar, not {scalar.type}")
    return scalar


@operation(name="key")
def key_from(seed: Any) -> Tracer:
    seed = _integer(seed, "the seed")
    high = seed >> 32 if seed.type.dtype == "int64" else where(seed < 0, -1, 0)
    return stack([convert(high, "uint32"), convert(seed, "uint32")])


@operation()
def threefry2x32(key: Any, counter: Any) -> Tracer:
    """The Threefry-2x32 block cipher with 20 rounds, of each pair in the `uint32[..., 2]` counter."""
    counter = as_array(counter)
    if counter.type.shape[-1:] != (_TWO,) or counter.type.dtype != "uint32":
        raise user_error(TypeError, f"needs a counter of type uint32[..., 2], not {counter.type}")
    return _threefry(key, counter[..., 0], counter[..., 1])


@operation("n")
def split(key: Any, n: Any = 2) -> Tracer:
    """`n` independent keys, as `uint32[n, 2]`."""
    return _blocks(key, _SPLITTING, as_size(n, "`n`"))


@operation()
def fold_in(key: Any, n: Any) -> Tracer:
    """An independent key for the integer `n`, such as a step's number. Its low 32 bits count."""
    return _threefry(key, _FOLDING, _integer(np.uint32(n % 2**32) if isinstance(n, int) else n, "`n`"))


def _request(shape: Any, dtype: Any) -> tuple[Shape, str]:
    sizes, name = as_shape(shape), supported_dtype(dtype)
    if name not in FLOATS:
        raise user_error(TypeError, f"gives floats, not {name}")
    if any(size.is_below(0) for size in sizes):
        raise user_error(ValueError, f"cannot give the shape {format_shape(sizes)}: a size is negative")
    return sizes, name


def _uniform_pairs(key: Any, shape: Shape, dtype: str) -> Tracer:
    """Enough pairs to fill the shape. Each value has as many random bits as `dtype` holds, so none rounds to 1."""
    pairs, digits, wide = product(shape).ceil_div(2), ml_dtypes.finfo(as_dtype(dtype)).nmant + 1, accumulator(dtype)

    def fraction(words: Tracer, bits: int) -> Tracer:
        return convert(words >> (32 - bits), wide) * 2.0**-bits

    if digits <= 32:
        return fraction(_blocks(key, _DRAWING, pairs), digits)
    words, coarse = with_shape(_blocks(key, _DRAWING, 2 * pairs), [pairs, _TWO, _TWO]), digits // 2
    return fraction(words[..., 0], coarse) + fraction(words[..., 1], digits - coarse) * 2.0**-coarse


def _filling(pairs: Tracer, shape: Shape, dtype: str) -> Tracer:
    values = with_shape(pairs, [product(pairs.type.shape)])
    return convert(with_shape(cut(values, {0: slice(show_size(product(shape)))}), shape), dtype)


@operation("shape", "dtype")
def uniform(key: Any, shape: Any = (), dtype: Any = "float32") -> Tracer:
    """Values spread evenly over `[0, 1)`, and equal on every target."""
    shape, dtype = _request(shape, dtype)
    return _filling(_uniform_pairs(key, shape, dtype), shape, dtype)


@operation("shape", "dtype")
def normal(key: Any, shape: Any = (), dtype: Any = "float32") -> Tracer:
    """Standard normal values. Targets agree up to the rounding of `log`, `sin` and `cos`."""
    shape, dtype = _request(shape, dtype)
    # The Box-Muller transform: a uniform pair gives a point's distance and direction.
    pairs = _uniform_pairs(key, shape, accumulator(dtype))
    radius, angle = sqrt(maximum(-2 * log(1 - pairs[:, :1]), 0)), (pairs[:, 1:] - 0.5) * (2 * math.pi)
    return _filling(radius * where(arange(2) == 0, cos(angle), sin(angle)), shape, dtype)
