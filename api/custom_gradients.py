"""Ways to change what the backward pass does. Where nothing is being differentiated, they add nothing to a trace."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from ferrule.context import active_trace, user_error
from ferrule.dialect.differentiation import CHECKPOINT, CUSTOM_GRADIENT, Cotangent, StopGradient, Supply, Watch
from ferrule.dimension import as_int, as_sequence
from ferrule.ops.operation import operation
from ferrule.promotion import as_array
from ferrule.regions import Region, call_user, cotangents_like, emit, flatten_tree, traced
from ferrule.runtime.tree import tree_map, unflatten
from ferrule.tracer import Tracer, current_trace


def _gradient_depth() -> int:
    return 0 if (trace := active_trace.get()) is None else trace.gradient_depth


def _marked(op: type[Watch | StopGradient], x: Any) -> Any:
    return x.trace.apply(op, x=x).with_weakness(x.is_weak) if isinstance(x, Tracer) else x


def _close(region: Region, attribute: str, results: Sequence[Tracer]) -> list[Tracer]:
    region.end(results)
    return emit("scf.execute_region", [], [region], results, {attribute: ir.UnitAttr.get()})


def stop_gradient(x: Any) -> Any:
    """`x`, an array or a tree, which every gradient then takes for a constant."""
    return (
        operation(name="stop_gradient")(tree_map)(functools.partial(_marked, StopGradient), x)
        if _gradient_depth()
        else x
    )


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, of which only the inputs are kept for the backward pass. That computes the rest again."""

    @operation(name="checkpoint")
    def build(*args: Any, **kwargs: Any) -> Any:
        with (region := Region()).opened():
            leaves, structure = flatten_tree(call_user(functools.partial(function, **kwargs), "it", *args))
            results = list(map(traced, leaves))
        return unflatten(structure, _close(region, CHECKPOINT, results))

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return (build if _gradient_depth() else function)(*args, **kwargs)

    return checkpointed


def _with_rule(forward: Callable[..., tuple[Any, Any]], backward: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """`forward(*args)` gives a result and residuals; `backward(residuals, result, cotangent)` those of the `args`."""
    trace, (leaves, nesting) = current_trace(), flatten_tree(args)
    inputs = [_marked(Watch, traced(leaf)) for leaf in leaves]
    passed = [leaf if isinstance(leaf, (int, float)) else x for leaf, x in zip(leaves, inputs, strict=True)]
    with (region := Region()).opened():
        result, residuals = forward(*unflatten(nesting, passed))
        leaves, structure = flatten_tree(result)
        outputs = [_marked(Watch, as_array(leaf)) for leaf in leaves]
        cotangents = [trace.apply(Cotangent, x=y) for y in outputs]
        given = backward(residuals, unflatten(structure, outputs), unflatten(structure, cotangents))
        if not isinstance(given, (tuple, list)) or len(given) != len(args):
            raise user_error(TypeError, f"the rule must give a tuple of {len(args)} cotangent(s), not {given!r}")
        start = 0
        for position, (argument, cotangent) in enumerate(zip(args, given, strict=True)):
            leaves, own = flatten_tree(argument)
            xs, start = inputs[start : start + len(leaves)], start + len(leaves)
            for x, each in zip(xs, cotangents_like(own, xs, cotangent, f"cotangent {position}"), strict=True):
                Supply.create([], x=x.value, cotangent=None if each is None else each.value)
    return unflatten(structure, _close(region, CUSTOM_GRADIENT, outputs))


def with_gradient(function: Callable[..., Tracer], rule: Callable[..., Any], *xs: Tracer) -> Tracer:
    """`y = function(*xs)`, differentiated by `rule(g, y, *xs)`: the cotangent of each `x`, or None for zero.

    For use inside ops. It holds to any order, since `y` is the very result that the rule belongs to.
    """

    def backward(xs: tuple[Tracer, ...], y: Tracer, g: Tracer) -> Any:
        return given if isinstance(given := rule(g, y, *xs), tuple) else (given,)

    return _with_rule(lambda *xs: (function(*xs), xs), backward, xs) if _gradient_depth() else function(*xs)


class custom_vjp:
    """A function whose gradient is given by `defvjp(forward, backward)`. It also serves as a decorator.

    `forward(*args)` gives `(result, residuals)`, and `backward(residuals, cotangent)` a tuple with each argument's
    cotangent, or None for zero. The arguments at `nondiff_argnums` have none, and come first in `backward`'s.
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._fixed = sorted({as_int(number, "each of nondiff_argnums") for number in as_sequence(nondiff_argnums)})
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        self._rules = forward, backward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The rules may call the function itself. Each differentiation around the call needs one more level of them.
        if _gradient_depth() == 0 or current_trace().open_rules.count(self) >= _gradient_depth():
            return self._function(*args, **kwargs)
        (bound := inspect.signature(self._function).bind(*args, **kwargs)).apply_defaults()
        current_trace().open_rules.append(self)
        try:
            return operation(name="custom_vjp")(self._trace)(bound.args, bound.kwargs)
        finally:
            current_trace().open_rules.pop()

    def _trace(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._rules is None:
            raise user_error(ValueError, "the function has no gradient yet: call its defvjp(forward, backward)")
        if keywords or not all(0 <= position < len(args) for position in self._fixed):
            raise user_error(TypeError, f"needs positional parameters alone, among them those at {self._fixed}")
        first, second = self._rules
        free = [position for position in range(len(args)) if position not in self._fixed]

        def forward(*values: Any) -> tuple[Any, Any]:
            given = dict(enumerate(args)) | dict(zip(free, values, strict=True))
            pair = call_user(first, "forward", *given.values())
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise user_error(TypeError, f"forward must give a pair (result, residuals), not {pair!r}")
            return pair[0], pair[1]

        def backward(residuals: Any, _: Any, cotangent: Any) -> Any:
            return call_user(second, "backward", *(args[position] for position in self._fixed), residuals, cotangent)

        return _with_rule(forward, backward, tuple(args[position] for position in free))
