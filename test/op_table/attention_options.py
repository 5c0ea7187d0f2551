"""Attention with offsets, windows, caps and dropout."""

from functools import partial

import numpy as np

from op_table import reference
from op_table.attention import qkv
from op_table.case import ATTENTION, Case
from op_table.inputs import Input, bf16, booleans, f32, i32, i64, integers

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(key, *counter):
    keys = [*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)]
    a, b = (word.astype(np.uint32) + k for word, k in zip(np.broadcast_arrays(*counter), key, strict=True))
    for group in range(5):
        for rotation in ROTATIONS[group % 2]:
            a = a + b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = a + keys[(group + 1) % 3], b + keys[(group + 2) % 3] + np.uint32(group + 1)
    return a, b


def attend(fr, q, k, v, offset=0, mask=None, key=None, causal=False, window=None, softcap=None, dropout=0.0):
    options = dict(causal=causal, offset=offset, window=window, softcap=softcap, dropout=dropout, key=key)
    if fr is not reference:
        return fr.nn.attention(q, k, v, mask, **options)
    dtype = q.dtype
    q, k, v = (reference.widen(x).swapaxes(1, 2) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    keys = np.arange(k.shape[2])
    ahead = keys - np.arange(q.shape[2])[:, None] - np.reshape(offset, (-1, 1, 1, 1)).astype(i64)
    shown = ((ahead <= 0) | (not causal)) & (abs(ahead) < (window or np.inf)) & (True if mask is None else mask)
    weights = np.where(shown, np.exp(scores), 0)
    total = weights.sum(-1, keepdims=True)
    if dropout:
        rows = np.arange(total.size).reshape(total.shape)
        bits = np.where(keys % 2 == 0, *threefry(key, rows, keys // 2))
        weights = np.where(bits >= round(dropout * 2**32), weights, 0)
    result = reference.widen(weights.astype(dtype)) @ v / np.where(total == 0, 1, total) / (1 - dropout)
    return result.astype(dtype).swapaxes(1, 2)


def dropped(fr, q, k, v, key):
    return attend(fr, q, k, v, key=key, dropout=0.3, causal=True)


def cases():
    key = integers((2,), 0, 1 << 32, np.dtype(np.uint32))
    far = Input((4,), i64, lambda rng, shape: np.array([-(1 << 40), -3, 1 << 40, 140]))
    for dtype in (f32, bf16):
        long = qkv(dtype, 1, 400, 400, heads=4, width=64)
        capped = partial(attend, causal=True, window=150, softcap=2.5)
        yield Case(f"attention-capped-window-{dtype}", capped, long, ATTENTION, launches=1)
        cached = [*qkv(dtype, 3, 70, 450), integers((3,), 0, 380)]
        yield Case(f"attention-offsets-{dtype}", partial(attend, causal=True, window=200), cached, ATTENTION)
        yield Case(f"attention-dropout-{dtype}", dropped, [*qkv(dtype, queries=131, keys=141), key], ATTENTION)
    yield Case("attention-two-sided-window", partial(attend, window=9, offset=5), qkv(keys=200), ATTENTION)
    yield Case("attention-window-of-one", partial(attend, window=1), qkv(queries=90), ATTENTION)
    yield Case("attention-far-offsets", partial(attend, causal=True), [*qkv(batch=4, keys=150), far], ATTENTION)
    yield Case(
        "named-attention-offset",
        partial(attend, causal=True, softcap=50.0),
        [*qkv(f32, 2, "queries", "keys"), integers((), 3, 60, i32), booleans((2, 1, 1, "keys"), share=0.8)],
        ATTENTION,
        sizes=[{"queries": 1, "keys": 300}, {"queries": 70, "keys": 131}],
    )
