"""Activations, batch norm, losses, rotary embeddings and the smaller layers."""

import numpy as np

from op_table import reference
from op_table.case import ATTENTION, EXACT, PRODUCT, REDUCTION, TRANSCENDENTAL, Case
from op_table.inputs import bf16, f16, f32, f64, given, i32, i64, integers, normal, uniform
from op_table.reference import rounded, widen


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _softplus(x, beta=1.0, threshold=20.0):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def _swiglu(x, gate_first=False):
    up, gate = np.split(x, 2, -1)[:: -1 if gate_first else 1]
    return up * gate * _sigmoid(gate)


def _batch_norm(x, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    last, others = np.moveaxis(widen(x), 1, -1), tuple(range(x.ndim - 1))
    mean, variance = (last.mean(others), last.var(others)) if training else (widen(running_mean), widen(running_var))
    y = (last - mean) / np.sqrt(variance + eps)
    y = np.moveaxis(y if weight is None else y * widen(weight) + widen(bias), -1, 1).astype(x.dtype)
    if not training:
        return y
    pairs = (running_mean, mean), (running_var, last.var(others, ddof=1))
    return y, *((widen(old) * (1 - momentum) + new * momentum).astype(old.dtype) for old, new in pairs)


def _reduced(losses, reduction, count):
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / np.float64(count)}[reduction]


def _cross_entropy(logits, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    axis = min(logits.ndim - 1, 1)
    surprises = -np.moveaxis(reference.nn.log_softmax(logits, axis), axis, -1)
    weight = np.ones(surprises.shape[-1]) if weight is None else weight
    smoothed = (surprises * weight).mean(-1) * label_smoothing if label_smoothing else 0
    if reference.is_float(target):
        losses = (np.moveaxis(target, axis, -1) * weight * surprises).sum(-1) * (1 - label_smoothing) + smoothed
        return _reduced(losses, reduction, losses.size)
    counts = target != ignore_index
    classes = np.where(counts, target, 0)
    chosen = np.take_along_axis(surprises * weight, classes[..., None], -1)[..., 0]
    losses = np.where(counts, chosen * (1 - label_smoothing) + smoothed, 0)
    return _reduced(losses, reduction, (weight[classes] * counts).sum())


def _rope(x, cos, sin, interleaved=False):
    y, pairs, turn = widen(x).copy(), cos.shape[-1], (widen(cos) + 1j * widen(sin))[..., None, :]
    first, second = (
        (np.s_[: 2 * pairs : 2], np.s_[1 : 2 * pairs : 2]) if interleaved else (np.s_[:pairs], np.s_[pairs : 2 * pairs])
    )
    turned = (y[..., first] + 1j * y[..., second]) * turn
    y[..., first], y[..., second] = turned.real, turned.imag
    return y.astype(x.dtype)


def _rope_tables(positions, dim, base=10000):
    angles = widen(positions)[..., None] / base ** (np.arange(0, dim, 2) / dim)
    return tuple(function(angles).astype(f64 if positions.dtype == f64 else f32) for function in (np.cos, np.sin))


def _gru_cell(x, h, w_ih, w_hh, b_ih=0.0, b_hh=0.0):
    from_x, from_h = np.split(x @ w_ih.T + b_ih, 3, -1), np.split(h @ w_hh.T + b_hh, 3, -1)
    reset, update = _sigmoid(from_x[0] + from_h[0]), _sigmoid(from_x[1] + from_h[1])
    return (1 - update) * np.tanh(from_x[2] + reset * from_h[2]) + update * h


REFERENCES = {
    "leaky_relu": rounded(lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope)),
    "elu": rounded(lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x))),
    "softplus": rounded(_softplus),
    "mish": rounded(lambda x: x * np.tanh(np.logaddexp(0, x))),
    "swiglu": rounded(_swiglu),
    "batch_norm": _batch_norm,
    "one_hot": lambda indices, count: np.eye(count, dtype=i32)[indices],
    "lora_linear": rounded(lambda x, w, a, b, scale: x @ w + scale * (x @ a) @ b),
    "mse_loss": rounded(lambda x, y, reduction="mean": _reduced((x - y) ** 2, reduction, x.size)),
    "cross_entropy": rounded(_cross_entropy),
    "rope": _rope,
    "rope_tables": _rope_tables,
    "gru_cell": rounded(_gru_cell),
}
vars(reference.nn).update(REFERENCES)


def activations(fr, x):
    nn = fr.nn
    return nn.leaky_relu(x), nn.leaky_relu(x, 3.0), nn.elu(x, 0.5), nn.softplus(x), nn.softplus(x, 2.0, 3.0), nn.mish(x)


def gated(fr, x, weight):
    return fr.nn.swiglu(x @ weight)


def gated_linear(fr, x, weight, bias):
    return fr.nn.swiglu(fr.nn.linear(x, weight, bias), gate_first=True)


def batch_norms(fr, x, mean, variance, weight, bias):
    trained = fr.nn.batch_norm(x, mean, variance, weight, bias, training=True, momentum=0.25)
    return *trained, fr.nn.batch_norm(x, mean, variance, eps=0.1)


def class_losses(fr, logits, classes, weight, probabilities):
    return (
        fr.nn.cross_entropy(logits, classes, weight, ignore_index=2, label_smoothing=0.2),
        fr.nn.cross_entropy(logits, probabilities, weight, reduction="sum", label_smoothing=0.1),
        fr.nn.cross_entropy(logits[0, :, 0], classes[0, 0]),
        fr.nn.cross_entropy(logits[:0], classes[:0]),
        fr.nn.mse_loss(logits, probabilities),
        fr.nn.mse_loss(logits, probabilities, reduction="none"),
    )


def rotations(fr, x, cos, sin):
    return fr.nn.rope(x, cos, sin), fr.nn.rope(x, cos[0, :, :3], sin[0, :, :3], interleaved=True)


def cases():
    special = [0.0, 1e-8, -1e-8, 19.9, 20.1, -30, 100, -100, 1e30, -1e30, np.inf, np.nan]
    x = normal((3, 37), scale=4).with_values(((0, slice(len(special))), special))
    yield Case("nn-activations", activations, [x], TRANSCENDENTAL, launches=1)

    sizes = [{"batch": 2, "seq": 19}, {"batch": 1, "seq": 1}, {"batch": 3, "seq": 0}]
    weight = normal((40, 70), scale=40**-0.5)
    yield Case("nn-swiglu-product", gated, [normal((33, 40)), weight], PRODUCT, launches=1)
    yield Case("nn-swiglu-one-row", gated, [normal((1, 40)), weight], PRODUCT, launches=1)
    inputs = [normal(("batch", "seq", 32), bf16), normal((96, 32), bf16, 32**-0.5).bound(), normal((96,), bf16)]
    yield Case("nn-swiglu-named", gated_linear, inputs, PRODUCT, sizes=sizes, launches=1)

    per_channel = [normal((5,), mean=10), uniform((5,), 0.5, 2), normal((5,)), normal((5,))]
    inputs = [normal(("batch", 5, 3, "seq"), mean=10), *per_channel]
    yield Case("nn-batch-norm", batch_norms, inputs, REDUCTION, sizes=sizes[:2])

    def masked_loss(fr, logits, classes):
        return fr.nn.cross_entropy(logits, classes, reduction="none"), fr.nn.cross_entropy(logits[:2], classes[:2])

    logits = normal((5, 3001), scale=3).with_values((0, 1e4), ((1, slice(9, 99)), -np.inf), ((2, 7), np.nan))
    inputs = [logits.with_values(((3, 5), -np.inf)), given([3000, 0, -100, 5, 17], i64)]
    yield Case("nn-cross-entropy", masked_loss, inputs, REDUCTION)
    inputs = [normal(("batch", "classes"), f16), integers(("batch",), 0, 1)]
    vocabularies = [{"batch": 3, "classes": 20001}, {"batch": 1, "classes": 1}]
    yield Case(
        "nn-cross-entropy-named",
        lambda fr, *xs: fr.nn.cross_entropy(*xs, reduction="none"),
        inputs,
        REDUCTION,
        sizes=vocabularies,
        launches=1,
    )
    classes = integers((3, 4), 0, 7).with_values(((1, 1), 2))
    inputs = [normal((3, 7, 4)), classes, uniform((7,), 0.5, 2), uniform((3, 7, 4), 0, 0.3)]
    yield Case("nn-losses", class_losses, inputs, REDUCTION, derivatives=2)

    inputs = [normal(("batch", "seq", 3, 10), bf16), *[uniform(("batch", "seq", 5), -1, 1)] * 2]
    yield Case("nn-rope", rotations, inputs, TRANSCENDENTAL, sizes=sizes, launches=2)

    def tables(fr, positions, fractions):
        return *fr.nn.rope_tables(positions, 10), *fr.nn.rope_tables(fractions, 2, base=500.0)

    inputs = [given([[0, 1, -7], [131071, 2**24 + 1, 2**31 - 1]], i32), normal((5,), f16)]
    yield Case("nn-rope-tables", tables, inputs, TRANSCENDENTAL, launches=2)

    inputs = [integers(("batch", "seq"), 0, 5)]
    yield Case("nn-one-hot", lambda fr, x: fr.nn.one_hot(x, 5), inputs, EXACT, sizes=sizes, launches=1)
    inputs = [normal((2, 9, 40)), weight, normal((40, 3), scale=40**-0.5), normal((3, 70))]
    yield Case(
        "nn-lora",
        lambda fr, *xs: fr.nn.lora_linear(*xs, 0.5),
        inputs,
        PRODUCT,
        launches=3,
        derivatives=1,
        gradient_terms=70,
    )
    inputs = [normal(shape, scale=0.5) for shape in (("batch", 10), ("batch", 13), (39, 10), (39, 13), (39,), (39,))]
    yield Case("nn-gru", lambda fr, *xs: fr.nn.gru_cell(*xs), inputs, ATTENTION, sizes=sizes, launches=2, derivatives=2)
