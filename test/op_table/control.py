"""Branches and loops, beside the same in plain Python."""

import numpy as np

from ferrule.runtime.tree import flatten, tree_map
from op_table import reference
from op_table.case import ARITHMETIC, EXACT, PRODUCT, Case
from op_table.inputs import any_integers, bf16, booleans, i32, integers, normal


def cond(predicate, then, otherwise, *args):
    return (then if predicate else otherwise)(*args)


def while_loop(test, body, state, max_iterations=np.inf):
    steps = 0
    while steps < max_iterations and test(state):
        state, steps = body(state), steps + 1
    return state


def scan(body, state, xs=None, length=None, reverse=False):
    count = len(flatten(xs)[0][0]) if length is None else length
    _, blank = body(state, tree_map(lambda x: np.ones(x.shape[1:], x.dtype), xs))
    ys = tree_map(lambda y: np.zeros((count, *y.shape), y.dtype), blank)
    for i in range(count)[:: -1 if reverse else 1]:
        state, y = body(state, tree_map(lambda x, i=i: x[i], xs))
        for stack, row in zip(flatten(ys)[0], flatten(y)[0], strict=True):
            stack[i] = row
    return state, ys


reference.cond, reference.while_loop, reference.scan = cond, while_loop, scan


def branches(fr, x, k, w):
    outer = x * 2

    def then(pair):
        return {"y": pair[0] @ w, "same": x, "k": pair[1] + 1}

    def otherwise(pair):
        return {"k": k, "y": outer[:, :5] - 1, "same": outer}

    results = [fr.cond(p, then, otherwise, (x, k)) for p in (k > 100, k <= 100)]
    return [result[key] for result in results for key in ("y", "same", "k")]


def collatz(fr, n):
    def step(state):
        n, steps = state
        return fr.cond(n - n // 2 * 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def count(total, start):
        _, steps = fr.while_loop(lambda state: state[0] != 1, step, (start, start * 0))
        return total + steps, steps

    return fr.scan(count, n[0] * 0, n)


def bounded(fr, x, limit):
    def run(state, most):
        return fr.while_loop(lambda s: s[2] < 6, lambda s: (s[1], s[0] + s[1], s[2] + 1), state, most)

    start = (x, x[::-1], limit * 0)
    return [*run(start, 0), *run(start, limit), *run(start, 100), *run(start, x.shape[0])]


def recurrence(fr, xs, h, w, u):
    def cell(h, x):
        h = fr.tanh(h @ w.T + x @ u)
        return h, {"h": h, "top": fr.max(h, axis=-1)}

    last, ys = fr.scan(cell, h, xs)
    first, reversed_ys = fr.scan(cell, h, xs, reverse=True)
    return last, ys["h"], ys["top"], first, reversed_ys["h"]


def nested(fr, x):
    def row(total, values):
        total, running = fr.scan(lambda s, v: (s + v, s), total, values[1:])
        return total, running[::-1]

    return fr.scan(row, x[0, 0], x)


def stacked_types(fr, x, flags, bits):
    def step(previous, row):
        return row[0], (previous, row[1], row[2])

    last, ys = fr.scan(step, x[0], (x, flags, bits))
    return last, *ys


def passed_on(fr, a, b):
    """State that is swapped, repeated, kept, or also read from outside the loop."""
    twice = a * 2
    state, _ = fr.scan(lambda s, _: ((s[1], s[0], s[0], s[3], s[4] + twice), None), (a, b, a, b, twice), length=3)
    return *state, twice, a


def cases():
    weight = normal((13, 5)).bound()
    yield Case(
        "cond",
        branches,
        [normal(("m", 13)), integers((), 0, 9), weight],
        PRODUCT,
        13,
        sizes=[{"m": 7}, {"m": 0}],
        derivatives=1,
    )
    yield Case("scan-while-cond", collatz, [integers((5,), 1, 12)], EXACT)
    inputs = [normal(("n",)), integers((), 3, 5)]
    yield Case("while-bounded", bounded, inputs, ARITHMETIC, unit=20, sizes=[{"n": 2}, {"n": 33}])
    yield Case(
        "scan-recurrent",
        recurrence,
        [normal(("t", "b", 7)), normal(("b", 9)), normal((9, 9), scale=0.2).bound(), normal((7, 9), scale=0.3)],
        PRODUCT,
        terms=16,
        sizes=[{"t": 11, "b": 3}, {"t": 0, "b": 3}, {"t": 1, "b": 1}],
    )
    sizes = [{"m": 3, "n": 5}, {"m": 2, "n": 1}]
    yield Case("scan-nested", nested, [integers(("m", "n"), -9, 9, i32)], EXACT, sizes=sizes)
    inputs = [normal((5, 3), bf16), booleans((5, 3)), any_integers((5,), np.dtype("uint8"))]
    yield Case("scan-narrow-types", stacked_types, inputs, EXACT)
    yield Case("scan-passed-on", passed_on, [integers((6,), -9, 9), integers((6,), -9, 9)], EXACT)
    yield Case(
        "scan-empty", lambda fr, x, s: fr.scan(lambda s, x: (s + x, s), s, x), [normal((0, 3)), normal((3,))], EXACT
    )
