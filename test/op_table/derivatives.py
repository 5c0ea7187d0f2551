"""Checks the derivatives of a row of the op table against central differences of its float64 reference.

A row's gradient program takes its inputs and a cotangent for each float result. It gives the results, and then the
gradient for each float input that is not bound. For second derivatives it also takes a direction for each of those
inputs, and gives the gradient of the derivative along them, for the inputs and for the cotangents.
"""

import warnings
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import ferrule as fr
from op_table import reference
from op_table.case import ARITHMETIC, FLOAT64, Case, as_arrays, as_list, assert_accurate
from op_table.inputs import FLOATS, f32, f64

STEP = 2.0**-10  # An input must stay four steps away from any kink or tie, as `spaced` does.
STENCIL = {1: 2 / 3, 2: -1 / 12}  # Of fourth order: with this step, it is good to about 1e-12.
# How many elements of an input are checked singly, and how many random directions. Each costs 4 or 16 evaluations.
THOROUGH, BRIEF = (48, 4), (8, 2)
LARGE = 5000  # From so many elements of input on, and for second derivatives, the check is brief.


def along(function, point, direction):
    """The derivative of a function from arrays to arrays. `direction` maps the positions that move to their speeds."""

    def at(steps):
        return function([x + steps * STEP * direction[i] if i in direction else x for i, x in enumerate(point)])

    def change(after, before):  # A result that stays infinite or NaN must not hide the others.
        return np.where((after == before) | np.isnan(after) & np.isnan(before), 0, after - before)

    differences = [[each * weight / STEP for each in map(change, at(n), at(-n))] for n, weight in STENCIL.items()]
    return [sum(parts) for parts in zip(*differences, strict=True)]


def assert_gradient(got, slope, effort, tolerance, floor, rng):
    """`slope` gives the true derivative along a direction. Random ones see the elements that are not picked."""
    (elements, directions), places = effort, np.arange(got.size)
    if got.size > elements:
        places = np.array([0, got.size - 1, *rng.choice(places[1:-1], elements - 2, replace=False)])
    want = np.array([slope(np.eye(1, got.size, place).reshape(got.shape)) for place in places], f64)
    # No computation in 16 bits errs less than rounding the answer once, so PyTorch's does not.
    rounding = ml_dtypes.finfo(got.dtype).eps.astype(f64) / 2 if got.dtype.itemsize == 2 else 0.0
    limit = FLOAT64 if got.dtype == f64 else tolerance

    def allowed(values):
        return limit * (floor + np.abs(values)) + 2 * rounding * np.abs(values)

    wide = reference.widen(got)
    wrong = ~(np.abs(wide.flat[places] - want) <= allowed(want))
    assert not wrong.any(), f"at {places[wrong]} of {got.shape}: got {wide.flat[places[wrong]]}, want {want[wrong]}"
    for _ in range(directions if got.size > len(places) else 0):
        signs = rng.choice([-1.0, 1.0], got.shape)
        total, wanted = (wide * signs).sum(), slope(signs)
        assert abs(total - wanted) <= np.linalg.norm(allowed(wide)), f"along a direction: got {total}, want {wanted}"


@dataclass(frozen=True)
class Derivatives:
    """Compiles and checks as a `Case` does."""

    case: Case
    launches = None

    @property
    def name(self):
        return f"grad-{self.case.name}"

    def __str__(self):
        return self.name

    @property
    def varied(self):
        return [i for i, each in enumerate(self.case.inputs) if each.dtype in FLOATS and not each.is_bound]

    def compile(self, target):
        case, results = self.case, []
        specs = case.specs()

        def forward(*arguments):
            results.extend(as_list(case.function(fr, *case.with_bound(arguments))))
            return results

        def program(*arguments):
            inputs, rest = case.with_bound(arguments[: len(specs)]), arguments[len(specs) :]
            cotangents, directions = list(rest[: len(floats)]), rest[len(floats) :]

            def evaluate(*varied):
                given = dict(enumerate(inputs)) | dict(zip(self.varied, varied, strict=True))
                return [y for y in as_list(case.function(fr, *given.values())) if y.dtype in FLOATS]

            def first(varied, cotangents):
                values, pull = fr.vjp(evaluate, *varied)
                return values, pull(cotangents)

            def slope(varied, cotangents):
                values, gradients = first(varied, cotangents)
                return sum((g * u).sum() for g, u in zip(gradients, directions, strict=True)), (values, gradients)

            varied = [inputs[i] for i in self.varied]
            if case.derivatives == 1:
                return [y for group in first(varied, cotangents) for y in group]
            second, earlier = fr.grad(slope, (0, 1), has_aux=True)(varied, cotangents)
            return [y for group in (*earlier, *second) for y in group]

        fr.trace(forward, *specs)
        floats = [fr.spec(y.shape, y.dtype) for y in results if y.dtype in FLOATS]
        directions = [fr.spec(case.inputs[i].shape, case.inputs[i].dtype) for i in self.varied] * (case.derivatives - 1)
        return fr.compile(fr.trace(program, *specs, *floats, *directions), target=target)

    def evaluate(self, inputs):
        return [y for y in as_arrays(self.case.function(reference, *inputs)) if reference.is_float(y)]

    def check(self, run, flushes_subnormals=False):
        for sizes in self.case.sizes:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                self._check_at(run, sizes)

    def _check_at(self, run, sizes):
        case, rng = self.case, np.random.default_rng(zlib.crc32(self.name.encode()))
        inputs = case.draw(sizes)
        point, eager, varied = (
            list(map(reference.widen, inputs)),
            self.evaluate(inputs),
            [inputs[i] for i in self.varied],
        )
        cotangents = [np.asarray(rng.standard_normal(y.shape)).astype(y.dtype) for y in eager]
        directions = [np.asarray(rng.uniform(-1, 1, x.shape)).astype(x.dtype) for x in varied] * (case.derivatives - 1)
        arguments = *case.passed(inputs), *cotangents, *directions
        results = as_arrays(run(*arguments))
        models = [*eager, *varied, *([*varied, *cotangents] * (case.derivatives - 1))]
        assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in models], f"at sizes {sizes}"
        for first, second in zip(results, as_arrays(run(*arguments)), strict=True):
            assert first.tobytes() == second.tobytes(), "two runs gave different bits"

        remaining, tolerance = iter(results), max(case.tolerance, ARITHMETIC)
        for want, stepwise in zip(self.evaluate(point), eager, strict=True):
            assert_accurate(next(remaining), want, stepwise, case.tolerance, case.floor(case.terms, sizes))
        floor, weights = case.floor(case.gradient_terms or case.terms, sizes), list(map(reference.widen, cotangents))
        if case.pullback:
            for want, stepwise in zip(
                case.pullback(*point, *weights), case.pullback(*inputs, *cotangents), strict=True
            ):
                assert_accurate(next(remaining), want, stepwise, tolerance, floor)
            return

        def check_gradients(function, order):
            effort = THOROUGH if order == 1 and sum(x.size for x in inputs) < LARGE else BRIEF
            for i in self.varied:

                def slope(direction, i=i):
                    return sum(
                        (y * w).sum() for y, w in zip(along(function, point, {i: direction}), weights, strict=True)
                    )

                try:
                    assert_gradient(next(remaining), slope, effort, tolerance, floor, rng)
                except AssertionError as failure:
                    failure.add_note(f"derivative {order}, for input {i}, at sizes {sizes}")
                    raise

        def moving(point):
            return along(self.evaluate, point, dict(zip(self.varied, map(reference.widen, directions), strict=True)))

        check_gradients(self.evaluate, 1)
        if case.derivatives == 2:
            check_gradients(moving, 2)
            for want in moving(point):
                assert_accurate(next(remaining), want, want.astype(f32), tolerance, floor)
