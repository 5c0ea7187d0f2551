"""The values on which gradient rules are written. They broadcast as in NumPy, but never change type by themselves."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NoReturn, TypeAlias

from ferrule.dialect.expr import ONE, Expr
from ferrule.dialect.graph import Apply, Constant, Node, current_block
from ferrule.dialect.tensor_op import FERRULE, TensorOp
from ferrule.dialect.types import FLOATS, Shape, TensorType, accumulator, sizes_agree

Sizes = Sequence[Expr | int]


def _operator(op: str, reflected: bool = False, **settings: Any) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        x, y = _alike(other, self) if reflected else _alike(self, other)
        return apply(op, x=x, y=y, **settings)

    return method


def _as_shape(sizes: Sizes) -> Shape:
    return tuple(map(Expr.of, sizes))


class Value:
    """A tensor whose shape is a tuple of `Expr`. It is a result of `node`, or else an argument of the current block."""

    __slots__ = ("block", "node", "type")

    def __init__(self, type_: TensorType, node: Node | None = None) -> None:
        self.type, self.node, self.block = type_, node, current_block.get()
        (self.block.arguments if node is None else node.results).append(self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("remainder"), _operator("power")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __lt__, __le__ = _operator("compare", predicate="lt"), _operator("compare", predicate="le")
    __gt__, __ge__ = _operator("compare", predicate="gt"), _operator("compare", predicate="ge")
    __eq__: Any = _operator("compare", predicate="eq")
    __ne__: Any = _operator("compare", predicate="ne")
    __hash__ = object.__hash__  # Sets and dicts go by identity.
    maximum, minimum = _operator("maximum"), _operator("minimum")

    def __neg__(self) -> Value:
        return apply("negative", x=self)

    def __invert__(self) -> Value:
        return apply("logical_not", x=self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a rule cannot branch on a value")

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    def made_by(self, *ops: str) -> dict[str, Any] | None:
        """The fields of the op that gives this value, if it is one of these."""
        node = self.node
        return node.fields if isinstance(node, Apply) and node.op.name.partition(".")[2] in ops else None

    @property
    def number(self) -> float | None:
        """The constant that every element is known to be."""
        if repeated := self.made_by("broadcast"):
            return repeated["x"].number
        return self.node.number if isinstance(self.node, Constant) else None

    def astype(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if (source := self.made_by("convert")) and source["x"].dtype == dtype and accumulator(dtype) == self.dtype:
            return source["x"]
        if self.number is not None and self.dtype in FLOATS and accumulator(self.dtype) == dtype:
            return full(self.shape, self.number, dtype)
        return apply("convert", x=self, dtype=dtype)

    def widen(self) -> Value:
        """In float32, if it is a 16-bit float."""
        return self.astype(accumulator(self.dtype))

    def reshape(self, shape: Sizes) -> Value:
        return self if _as_shape(shape) == self.shape else apply("reshape", x=self, shape=_as_shape(shape))

    def transpose(self, permutation: Sequence[int]) -> Value:
        is_identity = list(permutation) == list(range(self.rank))
        return self if is_identity else apply("transpose", x=self, permutation=tuple(permutation))

    def broadcast(self, shape: Sizes, axes: Sequence[int] | None = None) -> Value:
        """Axis `i` becomes axis `axes[i]` of the shape; by default the last axes line up."""
        if sizes_agree(self.shape, sizes := _as_shape(shape)):
            return self
        axes = range(len(sizes) - self.rank, len(sizes)) if axes is None else axes
        return apply("broadcast", x=self, axes=tuple(axes), shape=sizes)

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = False) -> Value:
        result = apply("reduce", x=self, kind=kind, axes=tuple(sorted(axes))) if axes else self
        kept = [ONE if axis in axes else size for axis, size in enumerate(self.shape)]
        return result.reshape(kept) if keepdims else result

    def sum(self, axes: Sequence[int], keepdims: bool = False) -> Value:
        return self.reduce("sum", axes, keepdims)

    def slice(self, starts: Sizes, shape: Sizes, steps: Sequence[int] | None = None) -> Value:
        steps = (1,) * self.rank if steps is None else tuple(steps)
        return apply("slice", x=self, starts=_as_shape(starts), steps=steps, shape=_as_shape(shape))

    def insert(self, piece: Value, starts: Sizes, steps: Sequence[int] | None = None) -> Value:
        steps = (1,) * self.rank if steps is None else tuple(steps)
        return apply("insert", whole=self, piece=piece, starts=_as_shape(starts), steps=steps)


@dataclass(frozen=True, eq=False)
class Placed:
    """A cotangent that is zero but for `piece`, at `start + i * step`. Disjoint ones are joined rather than added."""

    piece: Value
    starts: Shape
    steps: Sequence[int]

    def avoids(self, other: Placed) -> bool:
        """Whether the two are known to share no element."""
        return any(map(_are_apart, self.spans, other.spans))

    @cached_property
    def spans(self) -> tuple[tuple[Expr, Expr, int], ...]:
        """For each axis: the lowest index, the highest, and the distance between neighbours."""
        spans = []
        for start, size, step in zip(self.starts, self.piece.shape, self.steps, strict=True):
            end = start + (size - 1) * step
            spans.append((start, end, step) if step > 0 else (end, start, -step))
        return tuple(spans)


def _are_apart(first: tuple[Expr, Expr, int], second: tuple[Expr, Expr, int]) -> bool:
    if _is_less(first[1], second[0]) or _is_less(second[1], first[0]):
        return True
    offset = first[0] - second[0]
    return offset.is_constant and offset.constant % math.gcd(first[2], second[2]) != 0


def _is_less(left: Expr, right: Expr) -> bool:
    if left.is_constant and right.is_constant:  # Much quicker, and hundreds of slices are compared in pairs.
        return left.constant < right.constant
    return (right - left - 1).is_non_negative()


Cotangents: TypeAlias = Value | dict[str, Any]  # By operand: a Value, a Placed, or None for zero.


@cache
def _defaults(op: type[TensorOp]) -> dict[str, Any]:
    optional = {name: None for name, operand in op.operands.items() if operand.arity == "optional"}
    return optional | {name: each.default for name, each in op.attributes.items() if each.default is not ...}


def apply(op: type[TensorOp] | str, **fields: Any) -> Value:
    """Add an op, given by its class or its name. The fields are as for its type rule; an `index` is an `Expr`."""
    cls: Any = FERRULE.ops[f"ferrule.{op}"] if isinstance(op, str) else op
    operands = {name: field for name, field in fields.items() if isinstance(field, Value)}
    settings = _defaults(cls) | {name: field for name, field in fields.items() if name not in operands}
    type_ = cls.infer(**settings | {name: value.type for name, value in operands.items()})
    return Value(type_, Apply(cls, operands, settings))


def full(shape: Sizes, number: float, dtype: str) -> Value:
    return Value(TensorType((), dtype), Constant(number)).broadcast(shape)


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def iota(shape: Sizes, axis: int, dtype: str = "int32") -> Value:
    return apply("iota", shape=_as_shape(shape), axis=axis, dtype=dtype)


def size_value(size: Expr, dtype: str) -> Value:
    return full((), size.constant, dtype) if size.is_constant else apply("size", size=size, dtype=dtype)


def _broadcast_together(*values: Value) -> list[Value]:
    rank = max(x.rank for x in values)
    columns = zip(*((ONE,) * (rank - x.rank) + x.shape for x in values), strict=True)
    shape = [next((size for size in column if size != 1), ONE) for column in columns]
    return [x.broadcast(shape) for x in values]


def _alike(x: Value | float, y: Value | float) -> list[Value]:
    dtype = next(each.dtype for each in (x, y) if isinstance(each, Value))
    return _broadcast_together(*(each if isinstance(each, Value) else full((), each, dtype) for each in (x, y)))


def where(condition: Value, x: Value | float, y: Value | float) -> Value:
    """One of `x` and `y` may be a number."""
    condition, x, y = _broadcast_together(condition, *_alike(x, y))
    return apply("select", condition=condition, x=x, y=y)


def dot(
    lhs: Value,
    rhs: Value,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    dtype: str | None = None,
) -> Value:
    axes = {"lhs_contracting": contracting[0], "rhs_contracting": contracting[1]}
    axes |= {"lhs_batch": batch[0], "rhs_batch": batch[1]}
    settings = {name: tuple(each) for name, each in axes.items()}
    return apply("dot_general", lhs=lhs, rhs=rhs, dtype=dtype or lhs.dtype, **settings)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)
