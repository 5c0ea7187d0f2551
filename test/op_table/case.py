"""One row of the op table, and the accuracy that its results must have."""

import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import ferrule as fr
from op_table import reference
from op_table.inputs import Input, f32, f64

# The `tol` in |got - want| <= tol * (sqrt(terms) + |want|), for float32 results.
EXACT = 0.0
ARITHMETIC = 1e-6
TRANSCENDENTAL = REDUCTION = PRODUCT = 1e-5
ATTENTION = 1e-4
FLOAT64 = 1e-10


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable  # Takes `ferrule` or `reference`, then the inputs; gives an array or a tuple of them.
    inputs: Sequence[Input]
    tolerance: float
    terms: int | str = 1  # How many terms a result sums; may be a dimension's name.
    unit: float | np.ndarray = 1.0  # The size of one term, where the inputs are not of order one.
    sizes: Sequence[dict] = ({},)  # The values of the named dimensions, for each call of the one executable.
    launches: int | None = None  # The most that it may take on wgpu.
    derivatives: int = 0  # Up to which order they are checked; see derivatives.py.
    gradient_terms: int | str | None = None  # How many terms a gradient sums, where that is not `terms`.
    # From the inputs and the cotangents to the gradients, in place of differences: for ties, kinks and extremes.
    pullback: Callable | None = None

    def __str__(self):
        return self.name

    def draw(self, sizes):
        """The inputs. Each has its own seed, so that a bound weight is the same at every size."""
        seed = zlib.crc32(self.name.encode())
        return [each.draw(np.random.default_rng([seed, i]), sizes) for i, each in enumerate(self.inputs)]

    def passed(self, values):
        return [value for value, each in zip(values, self.inputs, strict=True) if not each.is_bound]

    def specs(self):
        return self.passed([fr.spec(each.shape, each.dtype) for each in self.inputs])

    def with_bound(self, arguments):
        """All the inputs, given those that are passed."""
        rest, values = iter(arguments), self.draw(self.sizes[0])
        return [value if each.is_bound else next(rest) for value, each in zip(values, self.inputs, strict=True)]

    def compile(self, target):
        def program(*arguments):
            return self.function(fr, *self.with_bound(arguments))

        return fr.compile(fr.trace(program, *self.specs()), target=target)

    def floor(self, terms, sizes):
        return self.unit * np.sqrt(max(sizes.get(terms, terms), 1))

    def check(self, run, flushes_subnormals=False):
        """Call `run` at each size, and compare its results with the reference."""
        for sizes in self.sizes:
            values = self.draw(sizes)
            results = as_arrays(run(*self.passed(values)))
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                wanted = as_arrays(self.function(reference, *map(reference.widen, values)))
                eager = as_arrays(self.function(reference, *values))
            terms = max(sizes.get(self.terms, self.terms), 1)
            floor = self.floor(terms, sizes)
            if flushes_subnormals and self.tolerance:  # Each term that falls below the normal range may be lost.
                floor = floor + terms * float(np.finfo(f32).tiny) / self.tolerance
            for got, want, stepwise in zip(results, wanted, eager, strict=True):
                assert (got.shape, got.dtype) == (want.shape, stepwise.dtype), f"at sizes {sizes}"
                assert_accurate(got, want, stepwise, self.tolerance, floor)
            for first, second in zip(results, as_arrays(run(*self.passed(values))), strict=True):
                assert first.tobytes() == second.tobytes(), "two runs gave different bits"


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def as_arrays(result):
    return [np.asarray(each) for each in as_list(result)]


def assert_accurate(got, want, eager, tolerance, floor):
    dtype = got.dtype
    if not reference.is_float(got):
        np.testing.assert_array_equal(got, want)
        return
    with np.errstate(over="ignore"):
        nearest = reference.widen(want.astype(dtype))
    got, want, eager = map(reference.widen, (got, want, eager))
    if tolerance == EXACT:
        np.testing.assert_array_equal(got, nearest)
        return

    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite], "infinities and NaNs differ")
    scale = np.broadcast_to(floor + np.abs(want), want.shape)[finite]
    error = np.abs(got[finite] - want[finite]) / scale
    if not error.size:
        return
    if dtype in (f32, f64):
        limit = tolerance if dtype == f32 else FLOAT64
    else:
        eager_error = np.abs(eager[finite] - want[finite]) / scale
        limit = 2 * eager_error.max()
    worst = tuple(np.argwhere(finite)[np.argmax(error)].tolist())
    wrong = np.count_nonzero(~(error <= limit))
    assert not wrong, (
        f"{wrong} of {error.size} errors exceed {limit:.3g}; "
        f"the worst is {error.max():.3g} at {worst}: got {got[worst]}, want {want[worst]}"
    )
    if dtype.itemsize == 2:
        assert np.linalg.norm(error) <= 2 * np.linalg.norm(eager_error)
