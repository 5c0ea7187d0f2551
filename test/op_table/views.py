"""Reshapes, slices and lookups. All are exact."""

from op_table.case import EXACT, Case
from op_table.inputs import any_integers, bf16, booleans, f32, i64, integers, normal

VIEWS = {
    "identity": lambda fr, x: (x, x),
    "reshape": lambda fr, x: (fr.reshape(x, (10, -1)), x.reshape(-1), x.reshape(7, 1, 10, 6)),
    "transpose": lambda fr, x: (fr.transpose(x, (2, 0, 1)), x.T, fr.swapaxes(x, 0, -1)),
    "transpose-reshape": lambda fr, x: fr.transpose(fr.transpose(x, (1, 0, 2)).reshape(15, 28)).reshape(4, 105),
    "broadcast": lambda fr, x: fr.broadcast_to(fr.expand_dims(x, 1), (2, 6, 3, 10, 7)),
    "squeeze": lambda fr, x: (fr.squeeze(x[:, :1], 1), fr.squeeze(x[:1, :, :1])),
    "split": lambda fr, x: (*fr.split(x, 2, axis=1), *fr.split(x, [1, 4], axis=-1)),
    "slices": lambda fr, x: (x[1:5, ::3, -4:], x[-1], x[..., None, 2], x[2, 3, 4], x[4:100], x[3:3]),
    "reversed": lambda fr, x: (x[::-1], x[:, 8:1:-3], x[::-2, ::-1, ::-1][1:, 2:]),
}
LOOKUPS = {
    "take": lambda fr, x, i: (fr.take(x, i, axis=0), fr.take(x, i, axis=1), fr.take(x, i)),
    "index": lambda fr, x, i: x[i],
    "index-twice": lambda fr, x, i: x.T[i][i[0]],
}


def cases():
    for label, view in VIEWS.items():
        yield Case(label, view, [normal((6, 10, 7))], EXACT)
    for each in (normal((6, 10, 7), bf16), any_integers((6, 10, 7), i64), booleans((6, 10, 7))):
        yield Case(f"views-{each.dtype}", lambda *x: VIEWS["slices"](*x) + VIEWS["transpose"](*x), [each], EXACT)
    yield Case("transpose-large", lambda fr, x: x.T, [normal((517, 300))], EXACT)
    yield Case("views-empty", lambda fr, x: (x.T, x.reshape(0, 3), x[1:]), [normal((3, 0, 2))], EXACT)
    yield Case(
        "named-views",
        lambda fr, x: (x.reshape(x.shape[0] * x.shape[1], 2, 3), fr.swapaxes(x, 0, 1)[1:, :, ::2], x[:, -1], x[::-1]),
        [normal(("m", "n", 6))],
        EXACT,
        sizes=[{"m": 2, "n": 5}, {"m": 1, "n": 1}, {"m": 17, "n": 33}],
    )

    for label, lookup in LOOKUPS.items():
        yield Case(label, lookup, [normal((11, 13)), integers((11, 5), -11, 11)], EXACT)
    yield Case("index-int64", LOOKUPS["index"], [booleans((11, 13)), integers((9,), -11, 11, i64)], EXACT)
    yield Case("index-empty", LOOKUPS["index"], [normal((11, 13)), integers((0, 2), 0, 11)], EXACT)
    for dtype in (f32, bf16):
        yield Case(
            f"embedding-{dtype}",
            lambda fr, ids, table: fr.nn.embedding(ids, table),
            [integers(("m", "n"), 0, 1000), normal((1000, 25), dtype).bound()],
            EXACT,
            sizes=[{"m": 2, "n": 19}, {"m": 1, "n": 1}],
        )
