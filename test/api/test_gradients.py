"""What `grad` and its relatives promise beyond the derivatives that the op table checks."""

import re

import numpy as np
import pytest
from mlir import ir
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr
from ferrule.compiling import compiler_context
from ferrule.custom_gradients import with_gradient
from ferrule.dialect.tensor_op import FERRULE
from ferrule.runtime.devices import open_device
from ferrule.targets.pipeline import find_target, lower

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
ROWS = fr.spec(("n", 3), fr.float32)


def differentiated(function, *specs):
    """The IR after differentiation and clean-up."""
    with compiler_context():
        return lower(ir.Module.parse(str(fr.trace(function, *specs))), find_target("cpu"), "ferrule")


def test_every_op_has_a_rule_or_an_exemption():
    assert [name for name, op in FERRULE.ops.items() if not (op.gradient or op.composition)] == []


def test_trees_argnums_and_aux():
    def loss(params, x, scale, *, mode):
        assert (scale, mode) == (2, "sum")
        return (params["w"] * x).sum() * scale + params["b"][0] ** 2, {"largest": x.max()}

    params = {"w": X + 1, "b": [3.0, X], "none": None}
    (value, aux), (by_x, by_params) = fr.value_and_grad(loss, (1, 0), has_aux=True)(params, X, 2, mode="sum")
    assert (value.item(), aux["largest"].item()) == (((X + 1) * X).sum() * 2 + 9, 3)
    assert_array_equal(by_x, 2 * (X + 1))
    assert_array_equal(by_params["w"], 2 * X)
    assert (by_params["b"][0].item(), by_params["none"]) == (6, None)
    assert_array_equal(by_params["b"][1], 0 * X)


def test_only_the_argument_is_differentiated_not_what_is_closed_over():
    def both(x):
        inner = fr.grad(lambda y: (x * y * X).sum())
        return inner(x), fr.grad(lambda x: (x * fr.grad(lambda y: (x + y).sum())(x)).sum())(x)

    first, second = fr.jit(both)(X)
    assert_array_equal(first, X * X)
    assert_array_equal(second, np.ones_like(X))


def test_any_order():
    derivative = lambda x: x * fr.sin(x)  # noqa: E731
    for _ in range(4):
        derivative = fr.grad(derivative)
    assert_allclose(derivative(0.7).item(), 0.7 * np.sin(0.7) - 4 * np.cos(0.7), rtol=1e-5)


def test_vjp_outside_jit_keeps_its_arguments():
    x = X.copy()
    (square, signs), pullback, aux = fr.vjp(lambda x: ((x * x, x > 0), x + 1), x, has_aux=True)
    x[:] = 0
    assert_array_equal(square, X * X)
    assert_array_equal(aux, X + 1)
    assert_array_equal(pullback((X + 1, signs))[0], 2 * X * (X + 1))


def test_a_pullback_may_be_called_again_and_inside_a_loop():
    def jacobian(x):
        _, pullback = fr.vjp(lambda x: x * x[::-1], x)
        return fr.scan(lambda state, row: (state, pullback(row)[0]), None, fr.eye(3))[1], pullback(x)[0]

    rows, once = fr.jit(jacobian)(X[0])
    assert_array_equal(rows, want := [[3, 0, 1], [0, -4, 0], [3, 0, 1]])
    assert_array_equal(once, X[0] @ want)


def test_gradient_descent_inside_an_open_ended_loop():
    slope = fr.grad(lambda x: ((x - 2) ** 2).sum())
    found = fr.while_loop(lambda x: abs(slope(x)).max() > 1e-4, lambda x: x - 0.25 * slope(x), X)
    assert_allclose(found, 2, atol=1e-4)


def test_stop_gradient_holds_at_every_order_and_shields_what_has_no_gradient():
    def cube(x):
        grown = fr.while_loop(lambda y: y < 5, lambda y: y * 2, x)
        return x * x * fr.stop_gradient({"a": grown})["a"]

    assert (fr.grad(cube)(3.0).item(), fr.grad(fr.grad(cube))(3.0).item()) == (36, 12)
    assert fr.stop_gradient(X) is X


def test_ties_zeros_and_nan():
    def slope(function, x):
        return np.asarray(fr.grad(lambda x: function(x).sum())(np.float32(x))).tolist()

    assert slope(lambda x: fr.maximum(x, 1) + 4 * fr.minimum(x, 1), [0, 1, 2]) == [4, 2.5, 1]
    assert slope(lambda x: x.max(1), [[3, 1, 3], [0, 2, 1]]) == [[0.5, 0, 0.5], [0, 1, 0]]
    assert slope(lambda x: x.prod(1), [[2, 0, 3], [0, 0, 3]]) == [[0, 6, 0], [0, 0, 0]]
    assert slope(lambda x: x[0] ** x[1], [[0, 0, 0], [0, 1, 2]]) == [[0, 1, 0], [0, 0, 0]]
    assert slope(abs, [-1, 0, 1]) == [-1, 0, 1]
    assert slope(fr.sqrt, [0, 4]) == [np.inf, 0.25]
    assert slope(lambda x: fr.where(x > 0, fr.log(fr.where(x > 0, x, 1)), 0), [-1, 0, np.nan, 2]) == [0, 0, 0, 0.5]


@pytest.mark.parametrize("dtype", [fr.bfloat16, fr.float16])
def test_16_bit_cotangents_are_summed_in_float32(dtype):
    # Added one at a time in 16 bits, each 1 would be lost beside 4096.
    factors = np.array([1] * 16 + [4096] + [1] * 16, dtype)

    def unrolled(x):
        return fr.stack([x * float(factor) for factor in factors]).astype(fr.float32).sum()

    def looped(x):
        return fr.scan(lambda _, factor: (None, x * factor), None, factors)[1].astype(fr.float32).sum()

    for function in (unrolled, looped):
        gradient = fr.grad(function)(np.ones((), dtype))
        assert (gradient.dtype, float(np.asarray(gradient))) == (dtype, 4128)


def test_custom_vjp_replaces_the_gradient():
    def scaled(limit, x, count=2):
        return {"y": x["a"] * count}

    scaled = fr.custom_vjp(scaled, nondiff_argnums=(0,))
    scaled.defvjp(lambda *args: (scaled(*args), None), lambda limit, _, g: ({"a": g["y"].clip(-limit, limit)}, None))
    assert_array_equal(scaled(1, {"a": X})["y"], 2 * X)
    assert_array_equal(fr.grad(lambda x: (scaled(1, {"a": x})["y"] * X).sum())(X), X.clip(-1, 1))


def test_a_rule_on_its_own_result_holds_to_any_order():
    def sigmoid(x):
        return with_gradient(lambda x: 1 / (1 + fr.exp(-x)), lambda g, y, x: g * y * (1 - y), x)

    third = fr.jit(fr.grad(fr.grad(fr.grad(sigmoid))))
    assert (third(-200.0).item(), third(0.0).item()) == (0, -0.125)


def deep_loss(wrap):
    def layer(x, w):
        for _ in range(4):
            x = fr.tanh(x @ w)
        return x

    def loss(w, x):
        for _ in range(8):
            x = wrap(layer)(x, w)
        return x.sum()

    return loss


def test_checkpoint_needs_less_memory_for_the_same_gradient(monkeypatch):
    rng, sizes, gradients = np.random.default_rng(0), [], []
    w, x = (rng.standard_normal(shape, np.float32) / 4 for shape in ((16, 16), (1024, 16)))
    device = open_device("cpu")
    arena = device.arena
    monkeypatch.setattr(device, "arena", lambda nbytes: sizes.append(nbytes) or arena(nbytes))
    for wrap in (lambda layer: layer, fr.checkpoint):
        gradients.append(np.asarray(fr.jit(fr.grad(deep_loss(wrap)))(w, x)))
    assert_allclose(*gradients, rtol=1e-4, atol=1e-5)
    assert sizes[-1] < sizes[0] / 2


def test_the_forward_pass_is_shared_and_unwanted_cotangents_are_not_computed():
    text = differentiated(fr.value_and_grad(lambda w, x: fr.exp(x @ w).sum()), X.T, ROWS)
    assert (text.count("ferrule.exp"), text.count("ferrule.dot_general")) == (1, 2)


def test_a_scan_keeps_only_what_its_backward_pass_reads():
    def loss(w, xs):
        return fr.scan(lambda h, x: (fr.tanh(h * fr.exp(w) + 2 * x), h + 1), w, xs)[0].sum()

    text = differentiated(fr.value_and_grad(loss), X[0], ROWS)
    assert (text.count("scf.for"), text.count("ferrule.scatter")) == (2, 2)  # The state before and after each step.


def test_a_backward_step_of_a_scan_touches_only_rows():
    def loss(xs):
        return (fr.scan(lambda h, x: (h * x, h), X[0], xs, reverse=True)[1] ** 2).sum()

    text = differentiated(fr.grad(lambda xs: fr.sin(fr.grad(loss)(xs)).sum()), ROWS)
    inside = re.findall(r'^ {6}%\S+ = "ferrule\.(\w+)".*tensor<\?x3xf32>', text, re.MULTILINE)
    assert set(inside) == {"gather", "scatter"}


def test_gradients_in_a_dict_of_entries():
    both = fr.compile({"slope": fr.trace(fr.grad(lambda x: (x * x).mean()), ROWS), "same": fr.trace(abs, ROWS)})
    assert_allclose(both.slope(X), X / 3, rtol=1e-6)


HAND_WRITTEN = """
!t = tensor<?xf32>
func.func @main(%x: !t, %g: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c5 = arith.constant 5 : index
  %n = tensor.dim %g, %c0 : !t
  %y = scf.for %i = %c2 to %c5 step %c2 iter_args(%h = %x) -> !t {
    %0 = "ferrule.size"(%i) : (index) -> tensor<f32>
    %1 = "ferrule.broadcast"(%0, %n) : (tensor<f32>, index) -> !t
    %2 = "ferrule.multiply"(%h, %1) : (!t, !t) -> !t
    %3 = "ferrule.sin"(%2) : (!t) -> !t
    scf.yield %3 : !t
  }
  %seeds = "ferrule.seed"(%y, %g) : (!t, !t) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, !t) -> !t
  return %dx : !t
}
"""


def test_a_hand_written_loop_on_unnamed_sizes_that_reads_its_step():
    x, g = X
    assert_allclose(fr.compile(HAND_WRITTEN)(x, g), g * 8 * np.cos(4 * np.sin(2 * x)) * np.cos(2 * x), atol=1e-5)


def test_a_checkpoint_draws_the_same_random_numbers_again():
    def dropped(x, key):
        return fr.checkpoint(lambda x: x * fr.random.uniform(key, x.shape))(x).sum()

    value, gradient = fr.value_and_grad(dropped)(X, fr.random.key(1))
    assert_allclose(value, (np.asarray(gradient) * X).sum(), rtol=1e-5)


def closes_over(x):
    scaled = fr.custom_vjp(lambda y: x * y)
    scaled.defvjp(lambda y: (x * y, None), lambda _, g: (g * x,))
    return scaled(x).sum()


def ruled_by(backward):
    function = fr.custom_vjp(lambda x: x.sum())
    function.defvjp(lambda x: (x.sum(), x), backward)
    return fr.grad(function)


def doubling(limit):
    return fr.grad(lambda x: fr.while_loop(lambda y: y.sum() < 9, lambda y: y * 2, x, limit(x)).sum())


MISTAKES = [
    (fr.grad(abs), TypeError, "grad: the function must give a floating scalar, not float32[2, 3]"),
    (fr.grad(fr.argmax), TypeError, "must give a floating scalar, not int32[]"),
    (fr.grad(lambda x: (x.sum(), x)), TypeError, "not a tuple; sum it, set has_aux"),
    (fr.grad(fr.sum, has_aux=True), TypeError, "must give a pair (result, aux)"),
    (fr.grad(fr.sum, 1), TypeError, "argnums is 1, but the call has 1 positional"),
    (fr.grad(fr.sum, (0, -1)), ValueError, "repeated in argnums"),
    (lambda x: fr.grad(fr.sum)({"a": x > 0}), TypeError, "only by floats, but argument 0['a'] is bool[2, 3]"),
    (lambda x: fr.vjp(abs, x)[1](x.T), ValueError, "the cotangent must be float32[2, 3], not float32[3, 2]"),
    (fr.grad(fr.custom_vjp(lambda x: x.sum())), ValueError, "call its defvjp"),
    (ruled_by(lambda x, g: x), TypeError, "must give a tuple of 1 cotangent(s)"),
    (ruled_by(lambda x, g: (g,)), ValueError, "cotangent 0 must be float32[2, 3], not float32[]"),
    (fr.grad(closes_over), ValueError, "by a value that it closes over"),
    (doubling(lambda x: None), NotImplementedError, "cannot differentiate an open-ended while loop"),
    (doubling(fr.argmax), NotImplementedError, "give max_iterations as an integer or a named size"),
]


@pytest.mark.parametrize(("function", "kind", "message"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_mistakes(function, kind, message):
    with pytest.raises(kind, match=r"test_gradients\.py:\d+:\d+: .*" + re.escape(message)) as caught:
        function(X)
    assert isinstance(caught.value, fr.Error)
