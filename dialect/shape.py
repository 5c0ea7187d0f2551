"""Ops that rearrange elements without reading them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from mlir import ir

from ferrule.dialect.definition import INTS, Attribute, Operand
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr, product
from ferrule.dialect.tensor_op import FERRULE, SizedOp, TensorOp, require_same_dtype, require_shape
from ferrule.dialect.types import Shape, TensorType, format_shape, sizes_agree, unknown_size
from ferrule.dialect.values import Cotangents, Placed, Value, inverse, zeros_like


@FERRULE.op("broadcast")
class Broadcast(SizedOp):
    """Repeats `x`. Its axis `i` becomes the result's axis `axes[i]`, and is stretched if its size is the constant 1."""

    x = Operand()
    sizes = SizedOp.size_operands()
    axes = Attribute(INTS, default=())

    @staticmethod
    def rule(x: TensorType, axes: Sequence[int], shape: Shape) -> TensorType:
        require_shape(shape)
        if len(axes) != x.rank or list(axes) != [axis for axis in range(len(shape)) if axis in axes]:
            raise Diagnostic(f"needs one ascending axis of {format_shape(shape)} per axis of {x}, not {list(axes)}")
        if not all(size == 1 or sizes_agree([size], [shape[axis]]) for size, axis in zip(x.shape, axes, strict=True)):
            raise Diagnostic(f"cannot broadcast {x} to {format_shape(shape)}")
        return TensorType(shape, x.dtype)

    @staticmethod
    def gradient(g: Value, x: Value, axes: Sequence[int]) -> Value:
        kept = [axis for size, axis in zip(x.shape, axes, strict=True) if size != 1 or g.shape[axis] == 1]
        return g.sum(g.type.other_axes(kept)).reshape(x.shape)


@FERRULE.op("reshape")
class Reshape(SizedOp):
    """The same elements, in row-major order, under another shape."""

    x = Operand()
    sizes = SizedOp.size_operands()

    @staticmethod
    def rule(x: TensorType, shape: Shape) -> TensorType:
        require_shape(shape)
        before, after = product(x.shape), product(shape)
        # Counts that differ by a constant, or by a constant factor, cannot be equal. Others are checked at the call.
        if before != after and len((before - after).terms) == 1 and before.names == after.names:
            raise Diagnostic(f"cannot reshape {x} to {format_shape(shape)}: the element counts differ")
        return TensorType(shape, x.dtype)

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g.reshape(x.shape)


@FERRULE.op("transpose")
class Transpose(TensorOp):
    """The result's axis `i` is axis `permutation[i]` of `x`."""

    x = Operand()
    permutation = Attribute(INTS)

    @staticmethod
    def rule(x: TensorType, permutation: Sequence[int]) -> TensorType:
        if sorted(permutation) != list(range(x.rank)):
            raise Diagnostic(f"needs a permutation of the axes of {x}, not {list(permutation)}")
        return TensorType(x.sizes(permutation), x.dtype)

    @staticmethod
    def gradient(g: Value, permutation: Sequence[int]) -> Value:
        return g.transpose(inverse(permutation))


class Strided(TensorOp):
    """An op on the elements at `start + i * step` along each axis. Its first `sizes` are the run-time starts."""

    RUN_TIME = -1

    sizes: ClassVar[Operand]
    starts = Attribute(INTS)
    steps = Attribute(INTS)

    @staticmethod
    def require_inside(x: TensorType, starts: Shape, steps: Sequence[int], shape: Shape, verb: str) -> None:
        if 0 in steps:
            raise Diagnostic("needs steps other than zero")
        for axis, (limit, start, step, size) in enumerate(zip(x.shape, starts, steps, shape, strict=True)):
            reached = (start, start + (size - 1) * step) if size.is_constant and size != 0 else ()
            for index in reached:
                if (-1 - index).is_non_negative() or (index - limit).is_non_negative():
                    raise Diagnostic(f"{verb} index {index} of axis {axis}, outside {x}", kind=IndexError)

    @classmethod
    def build(cls, result: TensorType, index_value: Callable[[Expr], ir.Value], **fields: Any) -> ir.Value:
        starts = fields.pop("starts")
        fields["starts"] = [start.constant if start.is_constant else cls.RUN_TIME for start in starts]
        fields["sizes"] = [index_value(start) for start in starts if not start.is_constant]
        return super().build(result, index_value, **fields)

    def field(self, name: str) -> Any:
        if name == "starts":
            return tuple(unknown_size() if start == self.RUN_TIME else Expr.of(start) for start in self.starts)
        return super().field(name)

    def settings(self, size_of: Callable[[ir.Value], Expr]) -> dict[str, Any]:
        given = map(size_of, self.sizes)
        starts = tuple(next(given) if start == self.RUN_TIME else Expr.of(start) for start in self.starts)
        return super().settings(size_of) | {"starts": starts}

    def leading_sizes(self) -> int:
        return self.starts.count(self.RUN_TIME)


@FERRULE.op("slice")
class Slice(Strided, SizedOp):
    """Along each axis, the elements at `start + i * step`. A start of -1 stands for the next index operand.

    The operands for the starts come before those for the result's sizes. Run-time bounds are checked at the call.
    """

    x = Operand()
    sizes = SizedOp.size_operands()

    @staticmethod
    def rule(x: TensorType, starts: Shape, steps: Sequence[int], shape: Shape) -> TensorType:
        require_shape(shape)
        if not len(starts) == len(steps) == len(shape) == x.rank:
            raise Diagnostic(f"needs one start, step and result size for each axis of {x}")
        Strided.require_inside(x, starts, steps, shape, "reads")
        return TensorType(shape, x.dtype)

    @staticmethod
    def gradient(g: Value, starts: Shape, steps: Sequence[int]) -> Cotangents:
        return {"x": Placed(g, starts, steps)}


@FERRULE.op("insert")
class Insert(Strided):
    """`whole`, with `piece` in place of the elements at `start + i * step` along each axis.

    A start of -1 stands for the next index operand. Padding, dilation and concatenation are made of this op.
    """

    whole = Operand()
    piece = Operand()
    sizes = SizedOp.size_operands()

    @staticmethod
    def rule(whole: TensorType, piece: TensorType, starts: Shape, steps: Sequence[int]) -> TensorType:
        require_same_dtype(whole, piece)
        if not len(starts) == len(steps) == piece.rank == whole.rank:
            raise Diagnostic(f"needs one start, step and axis of the piece for each axis of {whole}")
        Strided.require_inside(whole, starts, steps, piece.shape, "writes")
        return whole

    @staticmethod
    def gradient(g: Value, piece: Value, starts: Shape, steps: Sequence[int]) -> Cotangents:
        # The pieces of a concatenation read past the blanks that the later ones left in the cotangent.
        own, source = Placed(piece, starts, steps), g
        while (blanked := source.made_by("insert")) and own.avoids(
            Placed(blanked["piece"], blanked["starts"], blanked["steps"])
        ):
            source = blanked["whole"]
        return {"whole": g.insert(zeros_like(piece), starts, steps), "piece": source.slice(starts, piece.shape, steps)}

    def verify(self) -> None:
        super().verify()
        if len(self.sizes) != self.leading_sizes():
            raise self.error(f"needs {self.leading_sizes()} index operand(s) for its starts, not {len(self.sizes)}")
