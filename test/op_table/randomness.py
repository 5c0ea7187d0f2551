"""Random arrays and dropout, against Threefry written out in NumPy."""

import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from op_table import reference
from op_table.case import ARITHMETIC, EXACT, TRANSCENDENTAL, Case
from op_table.inputs import any_integers, bf16, f16, f32, f64, given, i32, i64, normal

u32 = np.dtype(np.uint32)
KEY = any_integers((2,), u32)


def threefry2x32(key, counter):
    schedule = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], u32)
    x, y = (counter.reshape(-1, 2) + key).T
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << rotation | y >> 32 - rotation)
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return np.stack([x, y], -1).reshape(counter.shape)


def _blocks(key, use, numbers):
    return threefry2x32(key, np.stack(np.broadcast_arrays(use, numbers), -1).astype(u32))


def _uniform(key, shape=(), dtype=f32):
    count, digits = math.prod(shape), ml_dtypes.finfo(dtype).nmant + 1
    blocks = _blocks(key, 0, np.arange(count)).astype(np.int64)
    codes = blocks[:, 0] >> 6 << 27 | blocks[:, 1] >> 5 if dtype == f64 else blocks.ravel()[:count] >> 32 - digits
    return (codes / 2.0**digits).reshape(shape).astype(dtype)


def _normal(key, shape=(), dtype=f32):
    count = math.prod(shape)
    distance, direction = reference.widen(_uniform(key, (count, 2), dtype)).T
    points = np.sqrt(-2 * np.log1p(-distance)) * np.exp(2j * np.pi * (direction - 0.5))
    return points.view(f64)[:count].reshape(shape).astype(dtype)


reference.random = SimpleNamespace(
    threefry2x32=threefry2x32,
    key=lambda seed: np.array(divmod(int(seed) % 2**64, 2**32), u32),
    split=lambda key, n=2: _blocks(key, 1, np.arange(n)),
    fold_in=lambda key, n: _blocks(key, 2, n),
    uniform=_uniform,
    normal=_normal,
)
reference.nn.dropout = reference.rounded(
    lambda x, p, key: x * np.where(_uniform(key, x.shape) >= p, 1 / np.float64(1 - p), 0)
)


def keys(fr, counter, step, seed):
    key = fr.random.key(seed)
    derived = fr.random.fold_in(fr.random.split(key)[1], step), fr.random.fold_in(fr.random.key(step), 2**32 - 1)
    return fr.random.threefry2x32(key, counter), fr.random.split(key, 3), *derived


def uniforms(fr, key):
    draws = ((), f32), ((0, 3), f32), ((3, 67), bf16), ((9,), f16), ((5,), f64)
    return [fr.random.uniform(key, shape, dtype) for shape, dtype in draws]


def dropouts(fr, x, p, key):
    return fr.nn.dropout(x, 0.3, key), fr.nn.dropout(x, p, key), fr.nn.dropout(x, 0, key), fr.nn.dropout(x, 1, key)


def cases():
    inputs = [any_integers((3, 5, 2), u32), given(-7, i32), given(2**40 + 5, i64)]
    yield Case("random-keys", keys, inputs, EXACT)
    yield Case("random-uniform", uniforms, [KEY], EXACT)
    sizes = [{"n": 3, "m": 1001}, {"n": 1, "m": 1}, {"n": 0, "m": 2}]
    x = normal(("n", "m"))
    yield Case(
        "random-normal",
        lambda fr, x, key: fr.random.normal(key, x.shape),
        [x, KEY],
        TRANSCENDENTAL,
        sizes=sizes,
        launches=1,
    )
    yield Case("random-dropout", dropouts, [x, given(0.75), KEY], ARITHMETIC, sizes=sizes, launches=1)
