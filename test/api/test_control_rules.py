"""How branches and loops are traced, and what they refuse."""

import numpy as np
import pytest

import ferrule as fr

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def always(state):
    return True


# Each function gets a float32[n, 3].
MISTAKES = [
    (lambda x: fr.cond(x > 0, abs, abs, x), ValueError, "cond: the predicate must be a scalar, not bool[n, 3]"),
    (lambda x: fr.cond(None, abs, abs, x), TypeError, "the predicate must be a scalar"),
    (lambda x: fr.cond(True, x, abs, x), TypeError, "then must be a function"),
    (lambda x: fr.cond(True, abs, fr.transpose, x), ValueError, "as float32[n, 3], but the other as float32[3, n]"),
    (lambda x: fr.cond(True, lambda: x, lambda: x > 0), TypeError, "as float32[n, 3], but the other as bool[n, 3]"),
    (lambda x: fr.cond(True, lambda: (x, x), lambda: x), TypeError, "must be a tuple of 2"),
    (lambda x: fr.cond(True, lambda: x, lambda: (x, x)), TypeError, "must be an array, but is a tuple"),
    (lambda x: fr.cond(True, lambda: x + x.T, lambda: x), ValueError, "add: cannot broadcast"),
    (lambda x: fr.while_loop(lambda x: x > 0, abs, x), ValueError, "while_loop: the test's result must be a scalar"),
    (lambda x: fr.while_loop(fr.sum, abs, x), TypeError, "must be a bool, not float32[]"),
    (lambda x: fr.while_loop(always, lambda x: x[1:], x), ValueError, "state starts as float32[n, 3], but the body"),
    (lambda x: fr.while_loop(always, lambda s: {"a": x > 0}, {"a": x}), TypeError, "state['a'] starts as float32"),
    (lambda x: fr.while_loop(always, lambda s: {"b": x}, {"a": x}), TypeError, "must be a dict with keys ['a']"),
    (lambda x: fr.while_loop(always, lambda s: None, x), TypeError, "the body's state must be an array"),
    (lambda x: fr.while_loop(always, abs, x, -1), ValueError, "max_iterations must not be negative"),
    (lambda x: fr.while_loop(always, abs, x, 1.5), TypeError, "max_iterations must be an integer"),
    (lambda x: fr.scan(lambda s, x: s, x, x), TypeError, "scan: the body must give a pair"),
    (lambda x: fr.scan(lambda s, x: (s + x, s), 0, x), ValueError, "starts as int32[], but the body gives float32[3]"),
    (lambda x: fr.scan(divmod, 0, (x, x.T)), ValueError, "the length of xs[0] is n, but the length of xs[1] is 3"),
    (lambda x: fr.scan(divmod, 0, x, length=2), ValueError, "length is 2, but the length of xs is n"),
    (lambda x: fr.scan(divmod, 0, x.sum()), ValueError, "has no axis to scan along"),
    (lambda x: fr.scan(divmod, 0), ValueError, "needs an array in xs, or a length"),
    (lambda x: fr.scan(divmod, 0, length=-2), ValueError, "length must not be negative"),
]


@pytest.mark.parametrize(("function", "kind", "message"), MISTAKES)
def test_a_mistake_names_the_users_line(function, kind, message):
    with pytest.raises(kind) as caught:
        fr.trace(function, fr.spec(("n", 3), fr.float32))
    assert isinstance(caught.value, fr.Error) and message in str(caught.value)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


def test_a_value_cannot_leave_its_branch():
    def leak(x):
        kept = []
        fr.cond(True, lambda: kept.append(x * 2), lambda: None)
        return kept[0]

    with pytest.raises(ValueError, match="outside the branch or loop that made it"):
        fr.trace(leak, X)


def test_a_weight_and_a_size_first_met_in_a_branch_serve_after_it():
    def scale(x):
        return fr.cond(x[0, 0], lambda: x * X[1] * x.shape[0], lambda: x) + X[1] * x.shape[0]

    run = fr.jit(scale, specs=[fr.spec(("n", 3), fr.float32)])
    assert run(X).tolist() == (X + X[1] * 2).tolist()
    assert run(X + 1).tolist() == ((X + 2) * X[1] * 2).tolist()


def test_a_python_scalar_takes_the_type_that_the_body_gives_it():
    total, steps = fr.scan(lambda s, x: ((s[0] + x, s[1] + 1), None), (0.1, 0), np.array([1, 2], np.float64))[0]
    assert (total.dtype, total.item(), steps.dtype, steps.item()) == (np.float64, 0.1 + 1 + 2, np.int32, 2)
    chosen = fr.cond(False, lambda x: x.sum(), lambda x: 7, X.astype(np.float16))
    assert (chosen.dtype, chosen.item()) == (np.float16, 7)


def test_outside_jit_a_loop_sees_what_its_functions_now_close_over():
    limits = [10]

    def is_small(x):
        return x < limits[-1]

    assert fr.while_loop(is_small, fr.square, 2).item() == 16
    limits.append(100)
    assert fr.while_loop(is_small, fr.square, 2).item() == 256


def test_a_negative_named_length_is_refused_at_the_call():
    run = fr.jit(lambda x: fr.scan(lambda s, _: (s + 1, s), 0, length=x.shape[0] - 2), specs=[fr.spec(("n",), "int32")])
    assert run(np.zeros(5, np.int32))[1].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="negative"):
        run(np.zeros(1, np.int32))
