"""Index simplification against plain integer arithmetic."""

import itertools
import operator
import random

import pytest

from ferrule.dialect.expr import Expr, delinearize, linearize, product

SIZE = Expr.variable("n")
BOUNDS = {"i": SIZE, "j": Expr.of(12), "k": SIZE * 4}


def random_expression(rng, depth):
    """An expression, and a function that computes it on integers."""
    if depth == 0:
        name = rng.choice([*BOUNDS, "n"])
        return Expr.variable(name, BOUNDS.get(name)), operator.itemgetter(name)
    left, compute_left = random_expression(rng, depth - 1)
    apply = rng.choice([operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if apply in (operator.add, operator.sub) and rng.random() < 0.7:
        right, compute_right = random_expression(rng, rng.randrange(depth))
    else:
        scale, uses_size, extra = rng.choice([1, 2, 3, 4, 6, 12, 24]), rng.random() < 0.3, rng.random() < 0.1
        right = (SIZE if uses_size else Expr.of(1)) * scale + int(extra)

        def compute_right(values):
            return (values["n"] if uses_size else 1) * scale + extra

    return apply(left, right), lambda values: apply(compute_left(values), compute_right(values))


@pytest.mark.parametrize("seed", range(20))
def test_simplification_keeps_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(100):
        expr, compute = random_expression(rng, rng.randint(1, 5))
        for _ in range(20):
            n = rng.randint(1, 7)
            values = {"n": n, "i": rng.randrange(n), "j": rng.randrange(12), "k": rng.randrange(4 * n)}
            want = compute(values)
            assert expr.substitute(values) == want, (expr, values)
            assert want >= 0 or not expr.is_non_negative(), (expr, values)
            assert want < 12 or not expr.is_below(12), (expr, values)


@pytest.mark.parametrize("sizes", [(2, 3, 70, 32), ("b", 3, "s", 32), (4, 6, 1, 8), ("b", "h", "s", 25)], ids=str)
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_flattening_any_transpose_cancels(sizes, order):
    shape = [Expr.parse(str(size)) for size in sizes]
    index = (
        *delinearize(Expr.variable("outer", product(shape[:2])), shape[:2]),
        *(Expr.variable(name, size) for name, size in zip("rc", shape[2:], strict=True)),
    )
    index, shape = tuple(index[axis] for axis in order), [shape[axis] for axis in order]
    assert delinearize(linearize(index, shape), shape) == index


def test_text_reads_back():
    expr = (SIZE * 3 - 1) // 2 * Expr.variable("m") - 7
    assert Expr.parse(str(expr)) == expr


@pytest.mark.parametrize("text", ["", "n +", "n / 2", "1.5", "f(n)", "n // 0"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        Expr.parse(text)
