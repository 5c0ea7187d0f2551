"""The source of random bits."""

from __future__ import annotations

from ferrule.dialect.definition import Operand
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.dialect.tensor_op import DISCRETE, FERRULE, TensorOp, require_dtype, require_same_dtype, require_same_shape
from ferrule.dialect.types import TensorType


@FERRULE.op("threefry")
class Threefry(TensorOp):
    """Threefry-2x32 with 20 rounds, of each counter under one key of two scalars. A new last axis holds both words."""

    key0 = Operand()
    key1 = Operand()
    counter0 = Operand()
    counter1 = Operand()
    gradient = DISCRETE

    @staticmethod
    def rule(key0: TensorType, key1: TensorType, counter0: TensorType, counter1: TensorType) -> TensorType:
        require_dtype(key0, ("int32",))
        require_same_dtype(key0, key1, counter0, counter1)
        require_same_shape(counter0, counter1)
        if key0.rank or key1.rank:
            raise Diagnostic(f"needs a key of two scalars, not {key0} and {key1}")
        return TensorType((*counter0.shape, Expr.of(2)), key0.dtype)
