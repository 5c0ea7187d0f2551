"""Ops that make indices, and ops that follow them."""

from __future__ import annotations

from ferrule.dialect.definition import INT, Attribute, Operand
from ferrule.dialect.tensor_op import FERRULE, SizedOp, TensorOp, require_axes, require_dtype, require_shape
from ferrule.dialect.types import INTEGERS, Shape, TensorType


@FERRULE.op("iota")
class Iota(SizedOp):
    """Each element is its own index along `axis`."""

    sizes = SizedOp.size_operands()
    axis = Attribute(INT, default=0)

    @staticmethod
    def rule(axis: int, shape: Shape, dtype: str) -> TensorType:
        result = TensorType(shape, dtype)
        require_shape(shape)
        require_dtype(result, INTEGERS, "a result")
        require_axes([axis], result)
        return result


@FERRULE.op("size")
class Size(TensorOp):
    """A run-time size as an integer tensor of rank 0, for arithmetic with it."""

    size = Operand("!builtin.index")

    @staticmethod
    def rule(dtype: str) -> TensorType:
        result = TensorType((), dtype)
        require_dtype(result, INTEGERS, "a result")
        return result


@FERRULE.op("gather")
class Gather(TensorOp):
    """NumPy's `take`: the axes of `indices` replace `axis`. A negative index wraps once; one out of range faults."""

    x = Operand()
    indices = Operand()
    axis = Attribute(INT, default=0)

    @staticmethod
    def rule(x: TensorType, indices: TensorType, axis: int) -> TensorType:
        require_dtype(indices, INTEGERS, "indices")
        require_axes([axis], x)
        return TensorType(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)
