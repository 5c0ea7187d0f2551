"""Invalid arguments that whole families of ops refuse alike, and NumPy's less common ways to give valid ones."""

import re

import numpy as np
import pytest

import ferrule as fr
from ferrule import nn

X = np.array([[3, 1, 1], [0, 2, -1]], np.float32)

UNARY = """
    negative abs sign square reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil round clip
    logical_not bitwise_not isnan isinf isfinite zeros_like ones_like
    nn.relu nn.leaky_relu nn.elu nn.sigmoid nn.silu nn.mish nn.softplus nn.gelu nn.layer_norm nn.rms_norm
"""
BINARY = """
    add subtract multiply divide floor_divide remainder power maximum minimum
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift
"""
ALONG_AN_AXIS = """
    sum prod mean var std max min any all argmax argmin logsumexp cumsum cumprod logcumsumexp cummax cummin
    sort argsort expand_dims squeeze flip nn.softmax nn.log_softmax
"""
MISPLACED = [
    (lambda x: fr.cumsum(x, 0, np.float64), TypeError, "cumsum: `exclusive` must be True or False"),
    (lambda x: fr.sum(x, keepdims="no"), TypeError, "sum: `keepdims` must be True or False, not 'no'"),
    (lambda x: nn.batch_norm(x, X[0], X[0], None, None, X[0]), TypeError, "`training` must be True or False"),
    (lambda x: nn.max_pool1d(x, 2, ceil_mode=X), TypeError, "`ceil_mode` must be True or False"),
    (lambda x: fr.scan(lambda s, a: (s, a), 0, x, reverse=X), TypeError, "`reverse` must be True or False"),
    (lambda x: nn.rope_tables(x, 4, None), TypeError, "`base` must be a number, not None"),
    (lambda x: nn.cross_entropy(x, x, label_smoothing="0"), TypeError, "`label_smoothing` must be a number"),
    (lambda x: nn.attention(*[x[None, None]] * 3, scale=X), TypeError, "`scale` must be a number"),
    (lambda x: nn.attention(*[x[None, None]] * 3, layout=X), TypeError, "attention: `layout` must be a string"),
    (lambda x: fr.pad(x, 1, X), TypeError, "pad: `mode` must be a string, not array("),
    (lambda x: fr.pad(x, 1, x), TypeError, "pad: `mode` must be a string"),
    (lambda x: fr.swapaxes(x, 0, np.array(1.0)), TypeError, "an axis must be an integer"),
    (lambda x: fr.full_like(x, 1, shape=2**70), ValueError, "a size does not fit int64"),
    (lambda x: fr.round(x, 2**40), ValueError, "cannot scale float32"),
    (lambda x: fr.concatenate(None), TypeError, "concatenate: needs a sequence of arrays, not None"),
    (lambda x: fr.stack(x.sum()), TypeError, "stack: needs a sequence of arrays"),
    (lambda x: fr.sort(x, kind="descending"), ValueError, "sort: `kind` must be one of"),
]


def find(name):
    return getattr(nn if name.startswith("nn.") else fr, name.removeprefix("nn."))


def assert_refused(function, kind, message):
    with pytest.raises(kind, match=re.escape(message)) as caught:
        fr.trace(function, fr.spec(("n", 3)))
    assert isinstance(caught.value, fr.Error)
    assert f"{__file__}:{function.__code__.co_firstlineno}:" in str(caught.value)


@pytest.mark.parametrize("name", UNARY.split())
def test_an_operand_that_is_no_array(name):
    assert_refused(lambda x: find(name)("text"), TypeError, f"{find(name).__name__}: ")


@pytest.mark.parametrize("name", BINARY.split())
def test_operands_that_do_not_broadcast(name):
    assert_refused(lambda x: find(name)(x.astype("int32"), [1, 2]), ValueError, f"{name}: cannot broadcast [n, 3]")


@pytest.mark.parametrize("name", ALONG_AN_AXIS.split())
def test_an_axis_out_of_range(name):
    assert_refused(lambda x: find(name)(x, axis=3), ValueError, f"{find(name).__name__}: axis 3 is out of range")


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("family", ["conv", "conv_transpose", "max_pool", "avg_pool"])
def test_a_window_on_too_few_axes(family, axes):
    name = f"{family}{axes}d"
    window = 2 if family.endswith("pool") else np.ones((1,) * (axes + 2), np.float32)
    assert_refused(lambda x: getattr(nn, name)(x[0], window), ValueError, f"{name}: needs an input of shape")


@pytest.mark.parametrize(("function", "kind", "message"), MISPLACED, ids=[row[2] for row in MISPLACED])
def test_an_argument_of_the_wrong_kind(function, kind, message):
    assert_refused(function, kind, message)


def test_numpys_other_spellings():
    def spellings(module, x):
        ordered = module.argsort(x, kind="stable"), module.sort(x, 0, stable=True)
        return *ordered, x[:, range(2, 0, -1)], *divmod(7, x + 2), x.sum(0, keepdims=np.int32(1)) * x.itemsize

    for got, want in zip(fr.jit(lambda x: spellings(fr, x))(X), spellings(np, X), strict=True):
        np.testing.assert_array_equal(np.asarray(got), want)
