"""Optimizers with PyTorch's arguments and arithmetic, as functions of trees of arrays."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from ferrule.context import active_trace, at_user_line, user_error
from ferrule.creation import zeros
from ferrule.dialect.types import FLOATS
from ferrule.jitting import jit
from ferrule.ops.bits import isfinite
from ferrule.ops.elementwise import add, expm1, logical_and, maximum, minimum, rsqrt, sqrt, square, where
from ferrule.ops.reduction import all, sum
from ferrule.promotion import as_array, as_operand, convert, widen
from ferrule.runtime.array import Array, describe
from ferrule.runtime.tree import LEAF, flatten, flatten_like, leaf_paths, tree_map, unflatten
from ferrule.tracer import Tracer

__all__ = ["SGD", "Adam", "AdamW", "all_finite", "clip_by_global_norm", "global_norm"]

State = dict[str, Any]
_CLIP_EPS = 1e-6  # As in `torch.nn.utils.clip_grad_norm_`.


def _require_range(owner: str, name: str, value: Any, below: float = math.inf) -> None:
    if not isinstance(value, Real):
        raise user_error(TypeError, f"{owner}: `{name}` must be a number, not {type(value).__name__}")
    if not 0 <= float(value) < below:
        raise user_error(ValueError, f"{owner}: `{name}` must lie in [0, {below}), not {value}")


def _scalar(value: Any, what: str) -> Any:
    """A run-time number, still weakly typed if it was."""
    operand = as_operand(value)
    if isinstance(operand, Tracer) and operand.ndim:
        raise user_error(ValueError, f"{what} must be a scalar, not {operand.type}")
    return operand


def _float_array(value: Any, what: str, like: Tracer | None = None) -> Tracer:
    if value is None or isinstance(value, (tuple, list, dict)):
        raise user_error(TypeError, f"{what} must be an array, not {type(value).__name__}")
    x = as_array(value)
    if x.type.dtype not in FLOATS:
        raise user_error(TypeError, f"{what} must be floating, not {x.type}")
    if like is not None and x.type.shape != like.type.shape:
        raise user_error(ValueError, f"{what} is {x.type}, but its parameter is {like.type}")
    return x


class Optimizer(ABC):
    """Its state is a dict of `step`, an int32 scalar, and a tree like the parameters for each of `_slots`."""

    lr: float
    maximize: bool

    @property
    @abstractmethod
    def _slots(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _step(self, param: Tracer, grad: Tracer, slots: list[Tracer], step: Tracer, lr: Tracer) -> list[Tracer]:
        """The new parameter, then its new slots. All arguments have one type, and `step` counts from 1."""

    def _require_non_negative(self, *names: str) -> None:
        for name in names:
            _require_range(type(self).__name__, name, getattr(self, name))

    def init(self, params: Any) -> State:
        """The state before the first step: zeros, in the parameters' types and on their device."""
        is_traced = active_trace.get() is not None
        with at_user_line():
            leaves, structure = flatten(params)
            forms = [(x.shape, x.dtype) if isinstance(x, Tracer) else describe(x) for x in leaves]
        target = None if is_traced else next((leaf.target for leaf in leaves if isinstance(leaf, Array)), None)
        slots = {name: unflatten(structure, [zeros(*form, target) for form in forms]) for name in self._slots}
        return {"step": zeros((), "int32", target), **slots}

    def update(self, params: Any, grads: Any, state: State, lr: Any = None) -> tuple[Any, State]:
        """The parameters and the state after one step. `lr` is a run-time scalar that overrides the optimizer's.

        Each array keeps its type. 16-bit ones are updated in float32 and rounded once.
        """
        return _update(self, params, grads, state, lr)


@jit(static=("optimizer",))
def _update(optimizer: Optimizer, params: Any, grads: Any, state: State, lr: Any) -> tuple[Any, State]:
    owner, names = f"{type(optimizer).__name__}.update", optimizer._slots
    with at_user_line():
        leaves, structure = flatten(params)
        step, *trees = flatten_like(("dict", (LEAF,) * (1 + len(names)), ("step", *names)), state, f"{owner}: state")
        labels = [f"{owner}: {label}" for label in ("params", "grads", *(f"state[{name!r}]" for name in names))]
        columns = [flatten_like(structure, *pair) for pair in zip((params, grads, *trees), labels, strict=True)]
    step = as_array(_scalar(step, f"{owner}: state['step']")) + 1
    lr = _scalar(optimizer.lr if lr is None else lr, f"{owner}: `lr`")

    rows = []
    for leaf, path, *values in zip(leaves, leaf_paths(structure, ""), *columns, strict=True):
        like = _float_array(leaf, labels[0] + path)
        param, grad, *slots = (_float_array(x, label + path, like) for x, label in zip(values, labels, strict=True))
        wide = functools.partial(convert, dtype=widen(param).type.dtype)
        descent = -wide(grad) if optimizer.maximize else wide(grad)
        updated = optimizer._step(wide(param), descent, [*map(wide, slots)], wide(step), wide(lr))
        rows.append([convert(new, old.type.dtype) for new, old in zip(updated, (param, *slots), strict=True)])
    params, *trees = (unflatten(structure, [row[column] for row in rows]) for column in range(1 + len(names)))
    return params, {"step": step, **dict(zip(names, trees, strict=True))}


@dataclass(frozen=True)
class SGD(Optimizer):
    """`torch.optim.SGD`. The state is `step` and, with momentum, the tree `momentum_buffer`."""

    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False

    def __post_init__(self) -> None:
        self._require_non_negative("lr", "momentum", "dampening", "weight_decay")
        if self.nesterov and (self.dampening or not self.momentum):
            given = f"momentum={self.momentum} and dampening={self.dampening}"
            raise user_error(ValueError, f"SGD: `nesterov` needs a momentum and no dampening, not {given}")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def _step(self, param: Tracer, grad: Tracer, slots: list[Tracer], step: Tracer, lr: Tracer) -> list[Tracer]:
        if self.weight_decay:
            grad = grad + param * float(self.weight_decay)
        if not self.momentum:
            return [param - lr * grad]
        damped = where(step == 1, grad, grad * (1 - float(self.dampening))) if self.dampening else grad
        velocity = slots[0] * float(self.momentum) + damped
        return [param - lr * (grad + velocity * float(self.momentum) if self.nesterov else velocity), velocity]


def _bias_correction(beta: float, step: Tracer) -> Tracer:
    """`1 - beta ** step`, without the cancellation that would cost float32 three digits in the first steps."""
    return -expm1(step * math.log(beta)) if beta else convert(1, step.type.dtype)


@dataclass(frozen=True)
class Adam(Optimizer):
    """`torch.optim.Adam`. The state is `step`, the trees `exp_avg` and `exp_avg_sq`, and with `amsgrad` also
    `max_exp_avg_sq`.
    """

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False

    def __post_init__(self) -> None:
        self._require_non_negative("lr", "eps", "weight_decay")
        if not isinstance(self.betas, (tuple, list)) or len(self.betas) != 2:
            raise user_error(TypeError, f"{type(self).__name__}: `betas` must be two numbers, not {self.betas!r}")
        for position, beta in enumerate(self.betas):
            _require_range(type(self).__name__, f"betas[{position}]", beta, below=1)
        object.__setattr__(self, "betas", tuple(map(float, self.betas)))

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if self.amsgrad else 2]

    def _step(self, param: Tracer, grad: Tracer, slots: list[Tracer], step: Tracer, lr: Tracer) -> list[Tracer]:
        if self.weight_decay and self.decoupled_weight_decay:
            param = param * (1 - lr * float(self.weight_decay))
        elif self.weight_decay:
            grad = grad + param * float(self.weight_decay)
        beta1, beta2 = self.betas
        moments = [slots[0] * beta1 + grad * (1 - beta1), slots[1] * beta2 + grad * (1 - beta2) * grad]
        if self.amsgrad:
            moments.append(maximum(slots[2], moments[1]))
        deviation = sqrt(moments[-1]) * rsqrt(_bias_correction(beta2, step)) + float(self.eps)
        return [param - lr / _bias_correction(beta1, step) * (moments[0] / deviation), *moments]


@dataclass(frozen=True)
class AdamW(Adam):
    """`torch.optim.AdamW`: Adam, with weight decay that shrinks the parameters instead of adding to the gradients."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False, repr=False)


@jit
def _global_norm(tree: Any) -> Tracer:
    squares = [sum(square(widen(as_array(leaf, floating=True)))) for leaf in flatten(tree)[0]]
    return sqrt(functools.reduce(add, squares) if squares else 0.0)


def global_norm(tree: Any) -> Any:
    """The Euclidean norm of all the elements of a tree together: float32, or float64 if any array is."""
    return _global_norm(tree)


@jit
def _clip_by_global_norm(tree: Any, max_norm: Any) -> Any:
    factor = minimum(_scalar(max_norm, "clip_by_global_norm: `max_norm`") / (global_norm(tree) + _CLIP_EPS), 1)

    def scaled(leaf: Any) -> Tracer:
        x = _float_array(leaf, "clip_by_global_norm: each array")
        return convert(widen(x) * factor, x.type.dtype)

    return tree_map(scaled, tree)


def clip_by_global_norm(tree: Any, max_norm: Any) -> Any:
    """The tree times `min(max_norm / (global_norm(tree) + 1e-6), 1)`, as `torch.nn.utils.clip_grad_norm_` scales it."""
    if isinstance(max_norm, Real) and not float(max_norm) >= 0:
        raise user_error(ValueError, f"clip_by_global_norm: `max_norm` must be at least 0, not {max_norm}")
    return _clip_by_global_norm(tree, max_norm)


@jit
def _all_finite(tree: Any) -> Tracer:
    return functools.reduce(logical_and, [all(isfinite(leaf)) for leaf in flatten(tree)[0]], as_array(True))


def all_finite(tree: Any) -> Any:
    """A boolean scalar: whether no array of the tree holds a NaN or an infinity."""
    return _all_finite(tree)
