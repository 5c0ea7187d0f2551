"""The iteration space of a kernel: every anchor's loops, flattened to a batch of rows by columns, and a depth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.dialect.expr import ONE, ZERO, Expr, delinearize, product
from ferrule.lowering.nodes import Attend, Generic, Index, Node

# No dimension name can begin with "#".
BATCH, ROW, COLUMN, DEPTH = "#batch", "#row", "#column", "#depth"
KINDS = ("map", "reduce", "contract", "attention")


@dataclass(frozen=True)
class Domain:
    """A reduction runs along the columns; a product's sum and attention's keys run along the depth."""

    kind: str
    batch: Expr = ONE
    rows: Expr = ONE
    columns: Expr = ONE
    depth: Expr = ONE

    @property
    def points(self) -> Expr:
        return self.batch * self.rows * self.columns

    @property
    def coordinates(self) -> Index:
        extents = self.batch, self.rows, self.columns, self.depth
        return tuple(map(Expr.variable, (BATCH, ROW, COLUMN, DEPTH), extents))


@dataclass(frozen=True)
class ProductLoops:
    """A contraction's loops by role. `right` is the input that holds the result's last axis."""

    left: int
    right: int
    batch: list[int]
    rows: list[int]
    columns: list[int]


def product_loops(node: Generic) -> ProductLoops:
    kept = [loop for loop in node.kept if node.space[loop] != 1]
    names = node.loop_names(len(node.space))
    used = [{loop for loop in kept if any(names[loop] in x.names for x in node.maps[i])} for i in (0, 1)]
    unshared = [loop for loop in kept if (loop in used[0]) != (loop in used[1])]
    left, right = (1, 0) if unshared and unshared[-1] in used[0] else (0, 1)
    return ProductLoops(
        left,
        right,
        batch=[loop for loop in kept if loop in used[left] & used[right]],
        rows=[loop for loop in kept if loop not in used[right]],
        columns=[loop for loop in kept if loop in used[right] - used[left]],
    )


def natural_kind(anchor: Node) -> str:
    """A product that reuses neither operand, as with a vector, is a plain reduction."""
    if not isinstance(anchor, Generic):
        return "attention"
    if anchor.is_product and (loops := product_loops(anchor)).rows and loops.columns:
        return "contract"
    return "reduce"


def locate(anchor: Node, kind: str) -> tuple[Domain, Index]:
    """An anchor's domain, and the point of its own space that each point of the domain stands for."""
    roles: Sequence[Sequence[int]]
    if not isinstance(anchor, Generic):
        roles = [0, 1], [2], [3], []
    elif kind == "contract":
        loops = product_loops(anchor)
        roles = loops.batch, loops.rows, loops.columns, anchor.reduced
    else:
        roles = [], anchor.kept, anchor.reduced, []
    batch, rows, columns, depth = (product(anchor.space[loop] for loop in role) for role in roles)
    domain = Domain(kind, batch, rows, columns, anchor.keys if isinstance(anchor, Attend) else depth)
    point = [ZERO] * len(anchor.space)
    for role, coordinate in zip(roles, domain.coordinates, strict=True):
        for loop, x in zip(role, delinearize(coordinate, [anchor.space[loop] for loop in role]), strict=True):
            point[loop] = x
    return domain, tuple(point)
