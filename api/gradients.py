"""Gradients of functions. Tracing only marks what is differentiated by what; `ferrule-autodiff` does the work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.context import active_trace, user_error
from ferrule.dialect.differentiation import Gradient, Seed, Watch
from ferrule.dialect.types import FLOATS
from ferrule.dimension import as_int, as_sequence
from ferrule.jitting import Jitted, is_array
from ferrule.ops.operation import operation
from ferrule.promotion import as_array, broadcast, convert
from ferrule.regions import call_user, cotangents_like, flatten_tree
from ferrule.runtime.tree import leaf_paths, unflatten
from ferrule.tracer import Tracer, current_trace

Pullback = Callable[[Any], tuple[Any, ...]]


def _watched(tree: Any, path: str) -> Any:
    leaves, structure = flatten_tree(tree)
    arrays = list(map(as_array, leaves))
    for x, at in zip(arrays, leaf_paths(structure, path), strict=True):
        if x.type.dtype not in FLOATS:
            raise user_error(TypeError, f"can differentiate only by floats, but {at} is {x.type}")
    return unflatten(structure, [x.trace.apply(Watch, x=x) for x in arrays])


def _forward(
    function: Callable[..., Any], args: Sequence[Any], positions: Sequence[int], has_aux: bool
) -> tuple[Any, Pullback, Any]:
    """Trace a function. Gives its result, the pullback to the arguments at these positions, and any second result."""
    trace, args = current_trace(), list(args)
    for position in positions:
        args[position] = _watched(args[position], f"argument {position}")
    variables, nesting = flatten_tree(tuple(args[position] for position in positions))
    trace.gradient_depth += 1
    try:
        result = call_user(function, "what is differentiated", *args)
    finally:
        trace.gradient_depth -= 1
    if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise user_error(TypeError, f"with has_aux the function must give a pair (result, aux), not {result!r}")
    result, aux = result if has_aux else (result, None)
    leaves, structure = flatten_tree(result)
    outputs = list(map(as_array, leaves))

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds, given = None, cotangents_like(structure, outputs, cotangent, "the cotangent")
        for y, each in zip(outputs, given, strict=True):
            if each is not None:
                seeds = y.trace.apply(Seed, y=as_array(y), cotangent=each, earlier=seeds)
        if seeds is None:
            return unflatten(nesting, [broadcast(convert(0, x.type.dtype), x.type.shape) for x in variables])
        return unflatten(nesting, [x.trace.apply(Gradient, seeds=seeds, x=x) for x in variables])

    return unflatten(structure, outputs), pullback, aux


def _positions(argnums: Any, count: int) -> list[int]:
    numbers = [as_int(number, "each of argnums") for number in as_sequence(argnums)]
    if not all(-count <= number < count for number in numbers):
        raise user_error(TypeError, f"argnums is {argnums}, but the call has {count} positional argument(s)")
    if len({number % count for number in numbers}) < len(numbers):
        raise user_error(ValueError, f"an argument is repeated in argnums {argnums}")
    return [number % count for number in numbers]


def _run_at_once(
    build: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], positions: Sequence[int]
) -> Any:
    """Trace and run. Arrays and variables are the inputs of the program; all else keeps its Python value."""
    named = [*enumerate(args), *kwargs.items()]
    traced = {key: value for key, value in named if key in positions or _holds_only_arrays(value)}

    def run(*values: Any) -> Any:
        given = dict(named) | dict(zip(traced, values, strict=True))
        return build(*(given[position] for position in range(len(args))), **{key: given[key] for key in kwargs})

    run.__name__ = build.__name__
    return Jitted(run, None, (), None)(*traced.values())


def _holds_only_arrays(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return all(map(_holds_only_arrays, value.values() if isinstance(value, dict) else value))
    return is_array(value)


def _differentiated(name: str, function: Callable[..., Any], argnums: Any, has_aux: bool) -> Callable[..., Any]:
    if not callable(function):
        raise user_error(TypeError, f"{name}: needs a function, not {type(function).__name__}")

    def build(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(argnums, len(args))
        y, pullback, aux = _forward(functools.partial(function, **kwargs), args, positions, has_aux)
        if not isinstance(y, Tracer) or y.ndim or y.type.dtype not in FLOATS:
            given = y.type if isinstance(y, Tracer) else f"a {type(y).__name__}"
            advice = "sum it, set has_aux for a second result, or use fr.vjp"
            raise user_error(TypeError, f"the function must give a floating scalar, not {given}; {advice}")
        gradients = pullback(1.0) if isinstance(argnums, (tuple, list)) else pullback(1.0)[0]
        if name == "grad":
            return (gradients, aux) if has_aux else gradients
        return (y, aux) if has_aux else y, gradients

    build.__name__ = name
    traced = operation()(build)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if active_trace.get() is not None:
            return traced(*args, **kwargs)
        return _run_at_once(traced, args, kwargs, _positions(argnums, len(args)))

    return differentiated


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of a scalar `function` by the argument, a tree of floats, at `argnums`.

    Several `argnums` give a tuple. With `has_aux`, `function` gives `(scalar, aux)` and this gives `(gradient, aux)`.
    """
    return _differentiated("grad", function, argnums, has_aux)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the new function gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _differentiated("value_and_grad", function, argnums, has_aux)


def vjp(function: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*args)`, and its pullback: from a cotangent like that result to a tuple of one for each argument.

    With `has_aux`, `function` gives `(result, aux)` and this gives `(result, pullback, aux)`.
    Outside `jit` nothing is kept but the arguments, and the pullback runs the function again.
    """

    @operation(name="vjp")
    def forward(*args: Any) -> tuple[Any, Pullback, Any]:
        result, pullback, aux = _forward(function, args, range(len(args)), has_aux)
        return result, operation()(pullback), aux

    if active_trace.get() is not None:
        result, pullback, aux = forward(*args)
    else:
        result, aux = Jitted(lambda *args: forward(*args)[::2], None, (), None)(*args)
        leaves, structure = flatten_tree(args)
        kept = unflatten(structure, [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves])
        pullback = functools.partial(Jitted(lambda args, cotangent: forward(*args)[1](cotangent), None, (), None), kept)
    return (result, pullback, aux) if has_aux else (result, pullback)
