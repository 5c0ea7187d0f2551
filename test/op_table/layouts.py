"""Shapes that call for a schedule of their own: few long rows, and operands that lie across the result."""

from op_table.case import EXACT, PRODUCT, REDUCTION, Case
from op_table.inputs import bf16, f32, normal


def totals(fr, x):
    return fr.sum(x), fr.max(x), fr.mean(x, axis=0), fr.min(x, axis=1)


def cases():
    yield Case("split-reductions", totals, [normal((3001, 37))], REDUCTION, 3001 * 37)
    yield Case(
        "split-short-axes", lambda fr, x: fr.sum(x, axis=(0, 2, 3)), [normal((3, 2, 70, 500))], REDUCTION, 105000
    )
    yield Case("split-dot", lambda fr, a, b: fr.matmul(a, b), [normal((100003,))] * 2, PRODUCT, 100003)
    yield Case("split-softmax", lambda fr, x: fr.nn.softmax(x, axis=1), [normal((2, 70001))], REDUCTION)
    sizes = [{"m": 3, "n": 5}, {"m": 700, "n": 301}, {"m": 0, "n": 4}]
    yield Case("named-split-sum", lambda fr, x: fr.sum(x), [normal(("m", "n"))], REDUCTION, "n", unit=27.0, sizes=sizes)
    for dtype in (f32, bf16):
        inputs = [normal((3, 40, 2, 36), dtype), normal((33, 67), dtype)]
        turned = lambda fr, x, y: (fr.transpose(x, (0, 3, 2, 1)), fr.maximum(y.T, 0))  # noqa: E731
        yield Case(f"transposed-tiles-{dtype}", turned, inputs, EXACT, launches=2)
