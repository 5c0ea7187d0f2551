"""Rows for the derivatives of `fr.nn`."""

import numpy as np

from op_table.case import ARITHMETIC, PRODUCT, REDUCTION, TRANSCENDENTAL, Case
from op_table.inputs import bf16, f32, given, i32, integers, normal, spaced, uniform
from op_table.layers import batch_norms, rotations
from op_table.randomness import KEY
from op_table.reductions import norm_inputs, norms, softmaxes
from op_table.windows import down_and_up, transposed_options

FAR = [0, 20, -20, 88.5, -88.5, 100, -100, 1e4, -1e4]


def smooth_activations(fr, x):
    nn = fr.nn
    gelus = [nn.gelu(x, approximate=kind) for kind in ("none", "tanh", "sigmoid")]
    return nn.sigmoid(x), nn.silu(x), nn.softplus(x, 1.0, 50.0), nn.mish(x), *gelus


def activations(fr, x, away_from_zero):
    kinked = [fr.nn.relu(away_from_zero), fr.nn.leaky_relu(away_from_zero, 0.2), fr.nn.elu(away_from_zero, 0.5)]
    return *smooth_activations(fr, x), fr.nn.swiglu(x), fr.nn.softplus(x[1:], 2.0, 50.0), *kinked


def distributions(fr, x, classes):
    losses = fr.nn.cross_entropy(x, classes, reduction="none"), fr.nn.cross_entropy(x, classes, ignore_index=1)
    return *softmaxes(fr, x), fr.nn.softmax(x, axis=0), fr.logsumexp(x, 1), *losses


def extremes(fr, x, zero, rows, classes, image):
    losses = fr.nn.cross_entropy(rows, classes, reduction="none")
    saturated = [*smooth_activations(fr, x), fr.nn.elu(x), fr.nn.softmax(rows), fr.logsumexp(rows, 1), losses]
    return *saturated, fr.nn.relu(zero), fr.nn.leaky_relu(zero, 0.25), fr.nn.max_pool2d(image, 2, 1, 1)


def at_extremes(x, zero, rows, classes, image, _sigmoid, *cotangents):
    """Far out, each activation is 0 or `x`. Of equal maxima, a window picks the first that is not padding."""
    *ramps, _softmax, total, loss, _relu, leaky, pooled = cotangents
    of_rows = (total + loss)[:, None] * (rows == rows.max(1, keepdims=True)) - loss[:, None] * np.eye(3)[classes]
    of_image = np.zeros_like(image)
    np.add.at(of_image, (slice(None), *np.ix_([0, 0, 1], [0, 0, 1])), pooled)
    return (x > 0) * sum(ramps), leaky / 4, of_rows, of_image


def pools(fr, x):
    return (
        fr.nn.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        fr.nn.max_pool1d(x[:, 0], 2, 3, 1, dilation=2),
        fr.nn.max_pool3d(x, (2, 1, 1)),
        fr.nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        fr.nn.avg_pool1d(x[:, 1], 4, 1, 2),
        fr.nn.avg_pool3d(x, (2, 1, 1), divisor_override=5),
        fr.nn.adaptive_avg_pool2d(x, 1),
        fr.nn.adaptive_avg_pool2d(x, (3, 2)),
    )


def overlapping_windows(fr, x):
    return fr.nn.max_pool2d(x, (5, 2), (1, 3), (2, 0)), fr.nn.avg_pool2d(x, 3, 2, 1, ceil_mode=True)


def narrow_layers(fr, x, weight, bias, logits, classes, hidden, image):
    losses = fr.nn.cross_entropy(logits, classes)
    return fr.nn.layer_norm(x, weight, bias), losses, fr.nn.gelu(hidden), fr.nn.max_pool2d(image, 2)


def long_sums(fr, images, filters, bias, line, line_filters):
    return fr.nn.conv2d(images, filters, bias, padding=1), fr.nn.conv1d(line, line_filters, stride=2, groups=2)


def rotate_and_drop(fr, x, cos, sin, key):
    return *rotations(fr, x, cos, sin), fr.nn.dropout(x, 0.3, key)


def gradient_cases():
    x = normal((2, 12), scale=3).with_values(((0, slice(len(FAR))), FAR))
    kinked = spaced((2, 12)).with_values(((0, slice(len(FAR) - 1)), FAR[1:]))
    yield Case("activations", activations, [x, kinked], TRANSCENDENTAL, derivatives=2, gradient_terms=9)

    sizes = [{"m": 4, "n": 37}, {"m": 1, "n": 3}]
    logits = normal(("m", "n"), scale=2).with_values(
        (np.s_[1:2, :2], 100), (np.s_[2:3, 1:3], -100), (np.s_[3:, 0], 1e4)
    )
    inputs = [logits, integers(("m",), 0, 3).with_values((0, 2), (np.s_[1:2], 1))]
    yield Case("distributions", distributions, inputs, REDUCTION, sizes=sizes, derivatives=2, gradient_terms=6)

    rows = given([[1e30, 0, -1e30], [-np.inf, 100, -100], [-1e4, -2e4, -3e4]])
    image = given([np.ones((2, 2)), np.full((2, 2), -np.inf)])
    inputs = [given([1e3, -1e3, 1e30, -1e30]), given([0.0, -0.0]), rows, given([1, 2, 0], i32), image]
    yield Case("extremes", extremes, inputs, TRANSCENDENTAL, derivatives=1, pullback=at_extremes)

    sizes = [{"m": 3, "n": 77}, {"m": 1, "n": 9}, {"m": 0, "n": 4}]
    yield Case("norms", norms, norm_inputs(("m", "n")), REDUCTION, sizes=sizes, derivatives=2, gradient_terms="n")
    yield Case("norms-tall", norms, norm_inputs((1030, 96)), REDUCTION, derivatives=1, gradient_terms=1030)
    inputs = [*norm_inputs((33, 384), bf16), normal((9, 3001), bf16, 3), integers((9,), 0, 3001)]
    inputs += [normal((5, 77), bf16), spaced((2, 8, 9), bf16)]
    yield Case("layers-bfloat16", narrow_layers, inputs, REDUCTION, derivatives=1, gradient_terms=33)

    inputs = [normal(("n", 3, "h", 5), mean=10), normal((3,), mean=10), uniform((3,), 0.5, 2), *norm_inputs((3,))[1:]]
    yield Case(
        "batch-norm",
        batch_norms,
        inputs,
        REDUCTION,
        sizes=[{"n": 2, "h": 7}, {"n": 1, "h": 1}],
        derivatives=2,
        gradient_terms=70,
    )

    sizes = [{"batch": 2, "seq": 5}, {"batch": 1, "seq": 0}]
    inputs = [normal(("batch", "seq", 3, 10)), *[uniform(("batch", "seq", 5), -1, 1)] * 2, KEY]
    yield Case("rope-dropout", rotate_and_drop, inputs, ARITHMETIC, 2, sizes=sizes, derivatives=2, gradient_terms=18)

    sizes = [{"n": 2, "w": 10}, {"n": 1, "w": 2}, {"n": 0, "w": 3}]
    yield Case("pools", pools, [spaced(("n", 3, 7, "w"))], REDUCTION, sizes=sizes, derivatives=1)
    yield Case("overlapping-windows", overlapping_windows, [spaced((2, 9, 10))], REDUCTION, derivatives=2)

    filters = [normal((3, 3, 3, 3)), normal((3,))]
    yield Case(
        "conv-any-size", down_and_up, [normal(("n", 3, 4, "w")), *filters], PRODUCT, 80, sizes=sizes, derivatives=1
    )
    yield Case("down-and-up", down_and_up, [normal((2, 3, 7, 10)), *filters], PRODUCT, 140, derivatives=2)
    inputs = [normal(shape) for shape in ((2, 4, 9), (4, 3, 3), (6,), (1, 3, 4, 3, 2), (3, 2, 3, 4, 2))]
    yield Case("conv-transposed", transposed_options, inputs, PRODUCT, 48, derivatives=1)
    for dtype in (f32, bf16):
        inputs = [normal(shape, dtype) for shape in ((19, 5, 16, 18), (9, 5, 3, 3), (9,), (1, 2, 8195), (2, 1, 5))]
        yield Case(f"conv-long-sums-{dtype}", long_sums, inputs, PRODUCT, 45, derivatives=1, gradient_terms=5472)
