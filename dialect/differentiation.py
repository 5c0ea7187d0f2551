"""The ops that ask for gradients or steer them. `ferrule-autodiff` removes all but `ferrule.recompute`."""

from __future__ import annotations

from ferrule.dialect.definition import Op, Operand
from ferrule.dialect.tensor_op import (
    FERRULE,
    NoGradient,
    TensorOp,
    require_dtype,
    require_same_dtype,
    require_same_shape,
)
from ferrule.dialect.types import FLOATS, TensorType
from ferrule.dialect.values import Value

CHECKPOINT = "ferrule.checkpoint"  # On an `scf.execute_region`: the backward pass runs it again.
CUSTOM_GRADIENT = "ferrule.custom_gradient"  # On an `scf.execute_region`: it ends with its own backward pass.
MAX_ITERATIONS = "ferrule.max_iterations"  # On an `scf.while`: a size that its number of steps never exceeds.

_SEEDS = TensorType((), "bool")
_EXPANDED = NoGradient("it is replaced by ordinary ops before anything around it is differentiated")


def _require_cotangent(x: TensorType, cotangent: TensorType) -> None:
    require_dtype(x, FLOATS)
    require_same_dtype(x, cotangent)
    require_same_shape(x, cotangent)


class Identity(TensorOp):
    x = Operand()

    @staticmethod
    def rule(x: TensorType) -> TensorType:
        return x


class Distinct(Identity):
    merges = False

    @staticmethod
    def gradient(g: Value) -> Value:
        return g


@FERRULE.op("watch")
class Watch(Distinct):
    """`x` under a new name, so that a gradient can count the uses of this name and no others."""


@FERRULE.op("recompute")
class Recompute(Distinct):
    """`x` under a new name, so that what is computed from it is not merged with what was computed from `x`."""


@FERRULE.op("stop_gradient")
class StopGradient(Identity):
    """`x`, as a constant for every differentiation."""

    gradient = NoGradient("that is its purpose")


@FERRULE.op("seed")
class Seed(TensorOp):
    """Pairs `y` with its cotangent, in addition to the `earlier` pairs. Only seeds and gradients may use the result."""

    y = Operand()
    cotangent = Operand()
    earlier = Operand(arity="optional")
    gradient = _EXPANDED

    @staticmethod
    def rule(y: TensorType, cotangent: TensorType) -> TensorType:
        _require_cotangent(y, cotangent)
        return _SEEDS


@FERRULE.op("gradient")
class Gradient(TensorOp):
    """The cotangent that reaches `x` from the `seeds`. Those of one block with the same seeds share a backward pass."""

    seeds = Operand()
    x = Operand()
    gradient = _EXPANDED

    @staticmethod
    def rule(x: TensorType) -> TensorType:
        require_dtype(x, FLOATS, "a variable")
        return x


@FERRULE.op("cotangent")
class Cotangent(Identity):
    """In a region with a custom gradient: the cotangent of `x`, which the region yields."""

    gradient = _EXPANDED


@FERRULE.op("supply")
class Supply(Op):
    """In a region with a custom gradient: gives `x`, from outside it, this cotangent, or with none zero."""

    x = Operand()
    cotangent = Operand(arity="optional")
    results = ()
    gradient = _EXPANDED

    def verify(self) -> None:
        super().verify()
        if self.cotangent is not None and self.cotangent.type != self.x.type:
            raise self.error(f"needs a cotangent of type {self.x.type}, not {self.cotangent.type}", TypeError)
