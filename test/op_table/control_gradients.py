"""Gradients through branches, loops, checkpoints and custom rules."""

import ferrule
from op_table import reference
from op_table.case import PRODUCT, Case
from op_table.inputs import normal, uniform

reference.checkpoint = lambda function: function

LENGTHS = [{"n": 4}, {"n": 1}, {"n": 0}]


def branches(fr, x, w):
    def then(x):
        return fr.tanh(x @ w), x, fr.sum(x) > 0

    def otherwise(x):
        return fr.cond(fr.sum(w * w) > 0, lambda: fr.exp(x), lambda: x), x * 0 + 1, fr.sum(x) > 0

    results = [fr.cond(p, then, otherwise, fr.sin(x)) for p in (w[0, 0] > -100, w[0, 0] < -100)]
    return tuple(y for result in results for y in result[:2])


def relay(fr, xs, a, b, w):
    """The cotangent of `a` reaches `b` only after a step. The count has none, and `w` is only handed on."""

    def step(state, x):
        a, b, count, carried = state
        return (fr.tanh(b @ carried), fr.sin(b + x) * w[0], count + 1, carried), (a * x, count)

    (last, *_), (ys, _) = fr.scan(step, (a, b, fr.zeros((), "int32"), w), xs, reverse=True)
    return last, ys


def nested_scans(fr, xs, h):
    def inner(h, x):
        return fr.tanh(h * x + 0.5), h

    def outer(h, row):
        h, history = fr.scan(inner, h, row, reverse=True)
        return h, history * row

    return fr.scan(outer, h, xs)


def bounded_loops(fr, x, rate):
    def body(state):
        return state[0] + 1, fr.sin(state[1]) * rate + x

    def run(steps, limit):
        return fr.while_loop(lambda state: state[0] < steps, body, (fr.zeros((), "int32"), x), limit)[1]

    return run(2, 5), run(9, x.shape[0]), run(0, 2)


def checkpoints(fr, x, w):
    layer = fr.checkpoint(lambda x: fr.tanh(x @ w) * x)
    y = fr.checkpoint(lambda x: layer(layer(x)))(x)
    return y, fr.scan(fr.checkpoint(lambda h, row: (layer(h + row), h)), w[0], x)[0]


@ferrule.custom_vjp
def _sine(x, scale):
    return ferrule.sin(x) * scale


_sine.defvjp(
    lambda x, scale: (_sine(x, scale), (x, ferrule.cos(x) * scale)),
    lambda kept, g: (g * kept[1], g * ferrule.sin(kept[0])),
)


def custom_rules(fr, xs, h):
    sine = _sine if fr is ferrule else lambda x, scale: fr.sin(x) * scale
    return sine(xs, xs * xs), fr.scan(lambda h, x: (sine(h, x), h), h, xs)[0]


def gradient_cases():
    rows, vector, square = normal(("n", 3)), normal((3,)), uniform((3, 3), -0.7, 0.7)
    for function, inputs in (
        (branches, [rows, square]),
        (relay, [rows, vector, vector, square]),
        (nested_scans, [normal(("n", 2, 3)), vector]),
        (bounded_loops, [rows, uniform((3,), 0.5, 1)]),
        (checkpoints, [rows, square]),
        (custom_rules, [rows, vector]),
    ):
        name = "through-" + function.__name__.replace("_", "-")
        yield Case(name, function, inputs, PRODUCT, 12, sizes=LENGTHS, derivatives=2)
