"""Each mistake gets one error, of Ferrule's and of the built-in kind, that names its cause and the user's line."""

import math

import numpy as np
import pytest

import ferrule as fr

X = np.zeros((2, 3), np.float32)
HEADS = np.zeros((1, 5, 2, 8), np.float32)

# Each function gets a float32[n, 3].
TRACED = [
    (lambda x: x + X.T[:, :2], ValueError, "add: cannot broadcast [n, 3] with [3, 2]"),
    (lambda x: x @ X, ValueError, "matmul: cannot multiply float32[n, 3] by float32[2, 3]"),
    (lambda x: x @ 2, ValueError, "a scalar has no axis"),
    (lambda x: x @ HEADS, ValueError, "the contracting sizes are [3] and [2]"),
    (lambda x: fr.matmul(x, X.T, dtype=fr.float16), TypeError, "not float16"),
    (lambda x: fr.dot_general(x, x, 1), TypeError, "`contracting` must be a pair"),
    (lambda x: x.reshape(x.shape[0], 4), ValueError, "reshape: cannot reshape float32[n, 3] to [n, 4]"),
    (lambda x: x[0].reshape(2, -1), ValueError, "no size fits the -1"),
    (lambda x: x.reshape(-1, -1), ValueError, "a size is negative"),
    (lambda x: x.reshape(1.5), TypeError, "must be an integer, not 1.5"),
    (lambda x: x.sum(2), ValueError, "sum: axis 2 is out of range for float32[n, 3]"),
    (lambda x: x.mean((0, -2)), ValueError, "an axis is repeated"),
    (lambda x: x[:, :0].max(1), ValueError, "max: has no value over an empty axis"),
    (lambda x: x.transpose(0), ValueError, "needs a permutation"),
    (lambda x: x.squeeze(0), ValueError, "is not of size 1"),
    (lambda x: fr.split(x, 2, axis=1), ValueError, "into 2 equal parts"),
    (lambda x: fr.broadcast_to(x, 3), ValueError, "cannot broadcast float32[n, 3] to [3]"),
    (lambda x: x[:, 3], IndexError, "3 is out of range for axis 1"),
    (lambda x: x[0, 0, 0], IndexError, "3 indices are too many"),
    (lambda x: x[..., ...], IndexError, "only one ellipsis"),
    (lambda x: x[1.0], IndexError, "cannot index with 1.0"),
    (lambda x: x[::0], ValueError, "step cannot be zero"),
    (lambda x: x[x > 0], TypeError, "cannot select by a mask"),
    (lambda x: x[x], TypeError, "needs indices of type int32 or int64"),
    (lambda x: x.__setitem__(0, 1), TypeError, "immutable"),
    (lambda x: x.astype(np.int16), TypeError, "astype: cannot compute with int16"),
    (lambda x: x.astype("text"), TypeError, "'text' is not an element type"),
    (lambda x: x.astype(fr.int32) + 2**40, ValueError, "1099511627776, which does not fit int32"),
    (lambda x: x.astype(fr.int32) ** -1, ValueError, "negative power"),
    (lambda x: -(x > 0), TypeError, "negative: needs operands of type"),
    (lambda x: x + "1", TypeError, "must be an array, not str"),
    (lambda x: x if x.sum() > 0 else -x, TypeError, "cannot branch on a traced bool[]"),
    (lambda x: float(x.sum()), TypeError, "cannot make a Python number of"),
    (lambda x: np.sum(x), TypeError, "cannot give NumPy a traced"),
    (lambda x: X[fr.arange(2)], TypeError, "fr.asarray(w)[i]"),
    (lambda x: x if x.shape[0] > 4 else -x, TypeError, "cannot branch on how the size 'n' compares with 4"),
    (lambda x: x if x.shape[0] == 1 else -x, TypeError, "cannot branch on how the size 'n' compares with 1"),
    (lambda x: x if x.shape[0] else -x, TypeError, "cannot branch on the size 'n'"),
    (lambda x: math.sqrt(x.shape[0]), TypeError, "the size 'n' is not a Python number"),
    (lambda x: list(x), TypeError, "the size 'n' is not a Python number"),
    (lambda x: x.shape[0] // 0, ZeroDivisionError, "divided by zero"),
    (lambda x: fr.zeros(2, target="cpu"), ValueError, "cannot have a target"),
    (lambda x: fr.arange(2**31 + 1), ValueError, "does not fit int32"),
    (lambda x: fr.nn.gelu(x, approximate="fast"), ValueError, "gelu: `approximate` must be one of"),
    (lambda x: fr.nn.layer_norm(x, X), ValueError, "layer_norm: the weight must have shape [3]"),
    (lambda x: fr.nn.linear(x, X.T), ValueError, "linear: cannot multiply float32[n, 3] by float32[3, 2]"),
    (lambda x: fr.nn.linear(x, X, X[0]), ValueError, "the bias must have shape [2]"),
    (lambda x: fr.nn.embedding(x, [0, 1]), ValueError, "takes indices, then a table"),
    (lambda x: fr.nn.attention(x, x, x), ValueError, "of rank 4"),
    (lambda x: fr.nn.attention(*[HEADS] * 3, layout="sbhd"), ValueError, "`layout` must be"),
    (lambda x: fr.nn.attention(*[HEADS] * 3, np.ones((1, 5), bool)), ValueError, "of rank 4, not bool[1, 5]"),
    (lambda x: fr.nn.attention(*[HEADS] * 3, np.ones((1, 1, 1, 5), int)), TypeError, "boolean or floating"),
    (lambda x: fr.nn.attention(*[HEADS] * 3, np.ones((1, 1, 1, 4), bool)), ValueError, "to [1, 2, 5, 5]"),
]

DIRECT = [
    (lambda: fr.asarray(X) + fr.zeros(2), ValueError, "add: cannot broadcast [2, 3] with [2]"),
    (lambda: fr.asarray(X)[2], IndexError, "2 is out of range"),
    (lambda: fr.zeros(-1), ValueError, "negative size"),
    (lambda: fr.full(2, X), ValueError, "cannot fill the shape (2,)"),
    (lambda: fr.arange(0, 4, 0), ValueError, "the step is zero"),
    (lambda: fr.spec((-1, 3)), ValueError, "name it"),
    (lambda: fr.spec((None, 3)), TypeError, "not None"),
    (lambda: fr.spec("my size"), ValueError, "'my size' is not a size"),
    (lambda: fr.trace(abs, fr.spec("2 * n")), ValueError, "'n' must by itself be the size"),
    (lambda: fr.trace(lambda x: object(), X), TypeError, "the result of <lambda>"),
    (lambda: fr.jit(3), TypeError, "can only trace a function"),
    (lambda: fr.jit(abs, target="tpu"), ValueError, "unknown target 'tpu'"),
    (lambda: fr.jit(abs, static="eps"), ValueError, "`static` names 'eps'"),
    (lambda: fr.jit(abs, static=0, specs=fr.spec(3)), ValueError, "x is static"),
    (lambda: fr.jit(abs, specs=[(2, 3)])(X), TypeError, "needs an fr.spec"),
    (lambda: fr.jit(abs, static=0)({1}), TypeError, "must be hashable"),
    (lambda: fr.jit(abs)(X, X), TypeError, "too many positional arguments"),
    (lambda: fr.jit(abs)({"w": [object()]}), TypeError, "x['w'][0] must be an array"),
    (lambda: fr.jit(abs)(fr.spec(3)), TypeError, "a call needs values"),
    (lambda: fr.jit(abs)(X.astype(np.uint16)), TypeError, "cannot compute with uint16"),
    (lambda: fr.jit(fr.sum)(X, 1), TypeError, "list the argument in jit's `static`"),
    (lambda: fr.compile(abs), TypeError, "compile takes what fr.trace gives"),
    (lambda: fr.compile("", target="tpu"), ValueError, "unknown target 'tpu'"),
    (lambda: fr.compile({"a b": ""}), ValueError, "must be names"),
    (lambda: fr.compile({"a": ""}), ValueError, "'a' must be one public function"),
]


def check(call, function, kind, cause):
    with pytest.raises(kind) as caught:
        call()
    message = str(caught.value)
    assert isinstance(caught.value, fr.Error) and cause in message
    assert message.startswith(f"{__file__}:{function.__code__.co_firstlineno}:") and message.count(__file__) == 1


@pytest.mark.parametrize(("function", "kind", "cause"), TRACED, ids=[row[2] for row in TRACED])
def test_while_tracing(function, kind, cause):
    check(lambda: fr.trace(function, fr.spec(("n", 3))), function, kind, cause)


@pytest.mark.parametrize(("function", "kind", "cause"), DIRECT, ids=[row[2] for row in DIRECT])
def test_outside_a_trace(function, kind, cause):
    check(function, function, kind, cause)


def test_a_traced_array_that_escapes():
    kept = []
    fr.trace(kept.append, X)
    for use in (lambda: kept[0] + 1, lambda: fr.trace(lambda x: x + kept[0], X), lambda: bool(kept[0])):
        check(use, use, ValueError, "outside the trace that made it")


def test_the_users_own_exception_passes_through_and_ends_the_trace():
    with pytest.raises(KeyError) as caught:
        fr.trace(lambda x: {}["missing"], X)
    assert not isinstance(caught.value, fr.Error) and isinstance(fr.zeros(2), fr.Array)


@pytest.mark.parametrize(
    ("op", "kind", "message"),
    [
        ("nonsense", ValueError, "<text>:2:6: custom op 'nonsense' is unknown"),
        ('"ferrule.exp"(%x) : (tensor<4xi32>) -> tensor<4xi32>', TypeError, "<text>:2:6: 'ferrule.exp' op needs"),
        ('"ferrule.abs"(%x) : (tensor<4xi32>) -> tensor<5xi32> loc("m.py":7:3)', ValueError, "m.py:7:3: 'ferrule.abs'"),
    ],
)
def test_bad_text(op, kind, message):
    with pytest.raises(kind) as caught:
        fr.compile(f"func.func @main(%x: tensor<4xi32>) {{\n%0 = {op}\nreturn\n}}")
    assert isinstance(caught.value, fr.Error) and str(caught.value).startswith(message)
    assert "\n" not in str(caught.value)


def test_a_fault_in_the_whole_text_has_no_line():
    with pytest.raises(ValueError, match=r"^<text>: the module has no public function"):
        fr.compile("")
