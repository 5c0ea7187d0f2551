"""Describes a case's inputs. A dimension is a number or a name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

f16, bf16, f32, f64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
i32, i64, boolean = map(np.dtype, (np.int32, np.int64, np.bool_))
i8, u8, u32 = map(np.dtype, (np.int8, np.uint8, np.uint32))
INTEGERS = (i8, u8, i32, u32, i64)
FLOATS = (f32, f64, f16, bf16)
TENSOR_CORE_FLOATS = (f32, bf16, f16)


@dataclass(frozen=True)
class Input:
    shape: tuple
    dtype: np.dtype
    generate: Callable  # From a random generator and a shape to values.
    is_bound: bool = False

    def draw(self, rng, sizes):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        return np.asarray(self.generate(rng, shape)).astype(self.dtype)

    def bound(self):
        """The same values as a weight that the function closes over."""
        return replace(self, is_bound=True)

    def with_values(self, *placed):
        """The same, with each `(index, value)` written in."""

        def generate(rng, shape):
            values = self.generate(rng, shape)
            for index, value in placed:
                values[index] = value
            return values

        return replace(self, generate=generate)


def normal(shape, dtype=f32, scale=1.0, mean=0.0):
    return Input(shape, dtype, lambda rng, shape: mean + scale * rng.standard_normal(shape))


def uniform(shape, low, high, dtype=f32):
    return Input(shape, dtype, lambda rng, shape: rng.uniform(low, high, shape))


def around(shape, magnitude, dtype=f32):
    """Either sign, and between one and two times `magnitude`: so never subnormal by chance."""
    return Input(shape, dtype, lambda rng, shape: rng.choice([-1, 1], shape) * rng.uniform(1, 1.999, shape) * magnitude)


def spaced(shape, dtype=f32):
    """Distinct odd multiples of 1/128 around zero: far enough from ties, integers and halves to take differences."""

    def generate(rng, shape):
        count = int(np.prod(shape))
        return (rng.permutation(count).reshape(shape) - count // 2 + 0.5) / 64

    return Input(shape, dtype, generate)


def integers(shape, low, high, dtype=i32):
    return Input(shape, dtype, lambda rng, shape: rng.integers(low, high, shape))


def any_integers(shape, dtype):
    limits = np.iinfo(dtype)
    return integers(shape, limits.min, limits.max, dtype)


def booleans(shape, share=0.5):
    return Input(shape, boolean, lambda rng, shape: rng.random(shape) < share)


def given(values, dtype=f32):
    return Input(np.shape(values), dtype, lambda rng, shape: np.array(values))
