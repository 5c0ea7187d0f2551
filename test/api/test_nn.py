"""What `fr.nn` and `fr.random` refuse, and what the op table cannot say of them."""

import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr

nn, random = fr.nn, fr.random
KEY = np.array([0, 1], np.uint32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


# Each function gets a float32[n, 4, 6, 6].
MISTAKES = [
    (lambda x: nn.conv1d(x, ones(2, 4, 3)), ValueError, "conv1d: needs an input of shape [batch, channels, length]"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3)), ValueError, "with a fixed window of rank 2, not float32[2, 4, 3]"),
    (lambda x: nn.conv2d(x, ones(2, 3, 3, 3)), ValueError, "takes 3 channels, but the input float32[n, 4, 6, 6] has 4"),
    (lambda x: nn.conv2d(x, ones(3, 2, 3, 3), groups=2), ValueError, "into 2 groups"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), ones(4)), ValueError, "the bias must have shape [2]"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), stride=0), ValueError, "`stride` must be one integer or 2"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), padding=(1, 1, 1)), ValueError, "at least 0, not (1, 1, 1)"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), dilation=1.5), TypeError, "`dilation` must be an integer"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), dilation=3), ValueError, "cannot fit a window [3, 3]"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), padding="full"), ValueError, "['valid', 'same'], not 'full'"),
    (lambda x: nn.conv2d(x, ones(2, 4, 3, 3), stride=2, padding="same"), ValueError, "needs a stride of 1"),
    (lambda x: nn.conv_transpose2d(x, ones(2, 4, 3, 3)), ValueError, "takes 2 channels"),
    (lambda x: nn.conv_transpose2d(x, ones(4, 2, 3, 3), output_padding=1), ValueError, "must be below the stride"),
    (lambda x: nn.conv_transpose2d(x, ones(4, 2, 3, 3), padding=4), ValueError, "leaves the sizes [0, 0]"),
    (lambda x: nn.max_pool2d(x, 3, padding=2), ValueError, "more than half of the window"),
    (lambda x: nn.max_pool2d(x > 0, 2), TypeError, "max_pool2d: needs numbers"),
    (lambda x: nn.avg_pool2d(x, 7), ValueError, "avg_pool2d: cannot fit a window [7, 7]"),
    (lambda x: nn.avg_pool2d(x, 2, divisor_override=0), ValueError, "cannot be zero"),
    (lambda x: nn.adaptive_avg_pool2d(x, (1, 2, 3)), ValueError, "one size or two"),
    (lambda x: nn.adaptive_avg_pool2d(x, 0), ValueError, "at least 1, not 0"),
    (lambda x: nn.adaptive_avg_pool2d(x[..., :0], 1), ValueError, "empty axis"),
    (lambda x: nn.swiglu(x[..., :5]), ValueError, "swiglu: cannot cut axis 3"),
    (lambda x: nn.batch_norm(x, ones(6), ones(4)), ValueError, "the running mean must have shape [4]"),
    (lambda x: nn.batch_norm(x, None, None), ValueError, "unless it is training"),
    (lambda x: nn.batch_norm(x[:1, :, 0, 0], None, None, training=True), ValueError, "more than one value"),
    (lambda x: nn.one_hot(x, 3), TypeError, "classes of an integer type"),
    (lambda x: nn.one_hot([0], -1), ValueError, "`num_classes` must be positive"),
    (lambda x: nn.lora_linear(x, ones(6, 5), ones(6, 2), ones(2, 1), 1), ValueError, "b[rank, outputs], not"),
    (lambda x: nn.dropout(x, 1.5, KEY), ValueError, "between 0 and 1, not 1.5"),
    (lambda x: nn.dropout(x, 0.5, 7), TypeError, "dropout: needs a key"),
    (lambda x: nn.gru_cell(x, x[0], ones(18, 6), ones(18, 6)), ValueError, "of one batch"),
    (lambda x: nn.gru_cell(x, x, ones(18, 6), ones(6, 18)), ValueError, "w_hh must have shape [18, 6]"),
    (lambda x: nn.mse_loss(x, x[..., :1]), ValueError, "of one shape"),
    (lambda x: nn.mse_loss(x, x, reduction="max"), ValueError, "`reduction` must be one of"),
    (lambda x: nn.cross_entropy(x, [0, 1]), ValueError, "must be integer classes [n, 6, 6]"),
    (lambda x: nn.cross_entropy(x, x, label_smoothing=2), ValueError, "`label_smoothing` must lie between"),
    (lambda x: nn.rope(x[0], ones(4, 3), ones(4, 3)), ValueError, "[batch, seq, heads, width]"),
    (lambda x: nn.rope(x, ones(6, 3), ones(6, 3)), ValueError, "must both be [4, pairs] or [n, 4, pairs]"),
    (lambda x: nn.rope(x, ones(4, 6), ones(4, 6)), ValueError, "rotate 12 features"),
    (lambda x: nn.rope_tables(x, 5), ValueError, "`dim` must be even"),
    (lambda x: nn.rope_tables(x, 4, base=0), ValueError, "`base` must be positive"),
    (lambda x: random.key(2**64), ValueError, "does not fit 64 bits"),
    (lambda x: random.key(x), TypeError, "key: the seed must be an integer scalar"),
    (lambda x: random.fold_in(KEY, 0.5), TypeError, "`n` must be an integer scalar"),
    (lambda x: random.threefry2x32(KEY, x), TypeError, "uint32[..., 2]"),
    (lambda x: random.uniform(random.split(KEY), 3), TypeError, "not uint32[2, 2]"),
    (lambda x: random.uniform(KEY, (-1, -1)), ValueError, "a size is negative"),
    (lambda x: random.normal(KEY, 3, fr.int32), TypeError, "gives floats, not int32"),
]


@pytest.mark.parametrize(("function", "kind", "cause"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(function, kind, cause):
    with pytest.raises(kind, match=f"test_nn.py:{function.__code__.co_firstlineno}:.*{re.escape(cause)}") as caught:
        fr.trace(function, fr.spec(("n", 4, 6, 6)))
    assert isinstance(caught.value, fr.Error)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("op", [lambda x, y: nn.cross_entropy(x, y), lambda x, y: nn.one_hot(y, x.shape[1])])
def test_a_class_out_of_range(op, count, target):
    run = fr.jit(op, target=target)
    for wrong in (-1, count):
        with pytest.raises(IndexError):
            np.asarray(run(ones(2, count), np.array([0, wrong], np.int32)))


def test_threefry_gives_the_published_answers(target):
    """The known-answer tests of Random123 for threefry2x32 with 20 rounds: key, counter, result."""
    answers = [
        [(0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)],
        [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
        [(0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)],
    ]
    for key, counter, want in np.array(answers, np.uint32):
        assert_array_equal(fr.jit(random.threefry2x32, target=target)(key, counter), want)


def test_distributions():
    first, second = random.split(random.key(3))
    even, normal = np.asarray(random.uniform(first, 100_000)), np.asarray(random.normal(second, 100_000))
    assert even.min() >= 0 and even.max() < 1
    assert_allclose(np.histogram(even, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert_allclose(np.quantile(normal, [0.02275, 0.15866, 0.5, 0.84134, 0.97725]), [-2, -1, 0, 1, 2], atol=0.04)
    assert_allclose(np.corrcoef([even[::2], even[1::2], normal[::2], normal[1::2]]), np.eye(4), atol=0.02)


def test_a_key_needs_no_compiler(target):
    if target == "cpu":
        pytest.skip("the CPU loader itself loads LLVM")
    code = f"import sys, ferrule as fr; print(fr.random.key(2**32 + 2, '{target}').tolist(), 'mlir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[1, 2] False\n"


def test_ops_run_at_once_outside_a_trace():
    x = np.arange(8, dtype=np.float32).reshape(2, 1, 4)
    assert_array_equal(nn.conv1d(x, ones(1, 1, 2), stride=[2]), [[[1, 5]], [[9, 13]]])
    assert_array_equal(nn.dropout(x, 0.5, KEY), 2 * x * (np.asarray(random.uniform(KEY, x.shape)) >= 0.5))
    y, *running = nn.batch_norm(x, None, None, training=True, eps=0.0)
    assert running == [None, None]
    assert_allclose(y, (x - x.mean()) / x.std(), rtol=1e-5)
