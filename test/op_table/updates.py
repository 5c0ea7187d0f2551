"""Updates of part of an array. All are exact."""

import numpy as np

from ferrule.ops import updates
from op_table import reference
from op_table.case import EXACT, Case
from op_table.inputs import Input, any_integers, bf16, booleans, given, i32, i64, integers, normal


def _dynamic_update_slice(x, update, start, axis=0):
    result, count = x.copy(), update.shape[axis]
    for row in np.ndindex(np.shape(start)):
        first = int(np.asarray(start)[row])
        first += x.shape[axis] * (first < 0)
        between = (slice(None),) * (axis % x.ndim - len(row))
        result[(*row, *between, slice(first, first + count))] = update[row]
    return result


reference.dynamic_update_slice = _dynamic_update_slice


def overwrite(fr, x, indices, values, axis):
    if fr is not reference:
        return updates.overwrite(x, indices, values, axis)
    result, kept = x.copy(), indices >= 0
    result[(slice(None),) * axis + (indices[kept],)] = values.compress(kept, axis)
    return result


def distinct(count, limit, dtype=i32):
    """Indices below `limit`, of which some are -1."""
    return Input((count,), dtype, lambda rng, shape: np.maximum(rng.permutation(limit + 9)[: shape[0]] - 9, -1))


def on_each_axis(fr, x, y, start):
    pieces = y[:2], y[:, :3], y[:, :, :1]
    return tuple(fr.dynamic_update_slice(x, piece, start, axis) for axis, piece in enumerate(pieces))


def for_each_row(fr, x, y, starts):
    return fr.dynamic_update_slice(x, y[:, :3], starts, 1), fr.dynamic_update_slice(x, y[:, :, :2], starts, -1)


def from_itself(fr, x, start):
    doubled = x + x
    shifted = fr.dynamic_update_slice(doubled, doubled[:-1], start, 0)
    return fr.dynamic_update_slice(shifted, shifted, start - 1, 0), fr.dynamic_update_slice(x, x[::-1][1:], start, 0)


def chained(fr, x, y, start):
    first = fr.dynamic_update_slice(fr.zeros(x.shape), y, start, 0)
    second = fr.dynamic_update_slice(first.reshape(-1), x[0], start, 0)
    return fr.dynamic_update_slice(second.reshape(x.shape), y, start + 1, 0), first[2:] + first[2:]


def cases():
    yield Case("update-slice", on_each_axis, [normal((7, 11, 13)), normal((7, 11, 13)), given(-4, i32)], EXACT)
    for each in (normal((5, 9, 24), bf16), booleans((5, 9, 7)), any_integers((5, 9, 6), i64)):
        yield Case(f"update-rows-{each.dtype}", for_each_row, [each, each, integers((5,), 0, 5)], EXACT)
    yield Case(
        "update-slice-launches",
        lambda fr, x, y, start: fr.dynamic_update_slice(x, -y.T, start, 0),
        [normal((40, 1100)).bound(), normal((1100, 3)).with_values((0, [np.nan, np.inf, 3e38])), given(37, i64)],
        EXACT,
        launches=2,
    )
    yield Case("update-from-itself", from_itself, [normal((3000, 4)), given(1, i32)], EXACT)
    yield Case(
        "update-chained",
        chained,
        [normal((6, 5)), normal((2, 5)), given(3, i32)],
        EXACT,
        derivatives=1,
        gradient_terms=3,
    )
    yield Case(
        "update-named",
        lambda fr, x, y, starts: fr.dynamic_update_slice(x, y, starts, 2),
        [normal(("b", 2, "n", "d")), normal(("b", 2, "m", "d")), integers(("b",), 0, 2)],
        EXACT,
        sizes=[dict(zip("bnmd", s, strict=True)) for s in [(3, 9, 4, 5), (1, 2, 1, 1), (2, 5, 0, 3), (0, 4, 2, 2)]],
        derivatives=2,
    )
    yield Case(
        "overwrite",
        lambda fr, x, y, i, j: (overwrite(fr, x, i, y[:31], 0), overwrite(fr, x, j, y[:, :31], 1)),
        [normal((33, 300)), normal((33, 300)), distinct(31, 33), distinct(31, 300, i64)],
        EXACT,
    )
