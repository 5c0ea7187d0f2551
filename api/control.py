"""Branches and loops whose course is decided when the compiled function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from mlir import ir

from ferrule.context import active_trace, user_error
from ferrule.dialect.differentiation import MAX_ITERATIONS
from ferrule.dialect.expr import ONE, ZERO, Expr
from ferrule.dialect.indexing import Size
from ferrule.dialect.types import INTEGERS, TensorType
from ferrule.dimension import Dimension, as_flag, as_size, show_size
from ferrule.jitting import Jitted
from ferrule.lowering.functions import SIZE
from ferrule.ops.indexing import take
from ferrule.ops.operation import operation
from ferrule.ops.updates import overwrite
from ferrule.promotion import Operand, as_array, as_operand, broadcast, common_dtype, convert, is_weak
from ferrule.regions import Region, call_user, emit, flatten_tree, operands_like, traced
from ferrule.runtime.tree import flatten, leaf_paths, unflatten
from ferrule.tracer import Tracer, current_trace


def _type_of(operand: Operand) -> TensorType:
    return operand.type if isinstance(operand, Tracer) else TensorType((), common_dtype(operand))


def _shared_dtype(first: Operand, second: Operand, mismatch: tuple[str, str]) -> str:
    """The type of a value that may be either. Only what comes from Python scalars changes its type to fit."""
    dtype, types = common_dtype(first, second), (_type_of(first), _type_of(second))
    message = f"{mismatch[0]} {types[0]}, {mismatch[1]} {types[1]}"
    if any(not is_weak(x) and _type_of(x).dtype != dtype for x in (first, second)):
        raise user_error(TypeError, message)
    if types[0].shape != types[1].shape:
        raise user_error(ValueError, message)
    return dtype


def _scalar(value: Any, what: str) -> Tracer:
    if value is None or isinstance(value, (tuple, list, dict)):
        raise user_error(TypeError, f"{what} must be a scalar, not a {type(value).__name__}")
    if (x := as_array(value)).ndim:
        advice = "reduce it with fr.any or fr.all, or choose element by element with fr.where"
        raise user_error(ValueError, f"{what} must be a scalar, not {x.type}; {advice}")
    return x


def _flag(predicate: Tracer) -> ir.Value:
    return ir.Operation.create("tensor.extract", [ir.IntegerType.get_signless(1)], [predicate.value]).result


def _run(build: Callable[..., Any], name: str, *operands: Any) -> Any:
    """Add to the trace. Outside one, trace and run now: what the user's functions close over may have changed."""
    build.__name__ = name
    op = operation(name=name)(build)
    return op(*operands) if active_trace.get() else Jitted(op, None, (), None)(*operands)


def cond(predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], *args: Any) -> Any:
    """`then(*args)` if the scalar `predicate` is not zero, and else `otherwise(*args)`. Only that branch runs.

    The branches must give trees of one structure, with the same shapes and types.
    """

    def build(predicate: Any, args: tuple[Any, ...]) -> Any:
        flag, regions = _flag(convert(_scalar(predicate, "the predicate"), "bool")), [Region(), Region()]
        leaves, structure = flatten_tree(args)
        args = unflatten(structure, map(traced, leaves))
        with regions[0].opened():
            leaves, structure = flatten_tree(call_user(then, "then", *args))
            firsts = list(map(as_operand, leaves))
        with regions[1].opened():
            seconds = operands_like(structure, call_user(otherwise, "otherwise", *args), "the other branch's result")
        dtypes = [
            _shared_dtype(first, second, (f"one branch gives {path} as", "but the other as"))
            for first, second, path in zip(firsts, seconds, leaf_paths(structure, "result"), strict=True)
        ]
        for region, operands in zip(regions, (firsts, seconds), strict=True):
            with region.opened():
                region.end(results := list(map(convert, operands, dtypes)))
        results = emit("scf.if", [flag], regions, results)
        weak = [is_weak(first) and is_weak(second) for first, second in zip(firsts, seconds, strict=True)]
        return unflatten(structure, map(Tracer.with_weakness, results, weak))

    return _run(build, "cond", predicate, args)


def _trace_body(
    state: Any, step: Callable[[Region, Any], tuple[Any, Any]], *leading: ir.Type
) -> tuple[Region, Any, Any, Any]:
    """Trace a loop's body; `step` gives the next state and whatever else it has to tell.

    Gives the unfinished region, the first state and the next as trees of the same types, and that other value.
    A Python scalar in the state takes the type that the body gives it, and then the body is traced again.
    """
    leaves, structure = flatten_tree(state)
    given, paths = list(map(as_operand, leaves)), leaf_paths(structure, "state")
    firsts = list(map(traced, given))
    while True:
        region = Region(*leading)
        with region.opened():
            stepped, other = step(region, unflatten(structure, [region.argument(x.type, x.is_weak) for x in firsts]))
            nexts = operands_like(structure, stepped, "the body's state")
            kinds = [
                (_shared_dtype(x, y, (f"{path} starts as", "but the body gives")), x.is_weak and is_weak(y))
                for x, y, path in zip(firsts, nexts, paths, strict=True)
            ]
            if kinds == [(x.type.dtype, x.is_weak) for x in firsts]:
                nexts = [convert(y, dtype).with_weakness(weak) for y, (dtype, weak) in zip(nexts, kinds, strict=True)]
                break
        region.discard()
        firsts = [convert(x, dtype).with_weakness(weak) for x, (dtype, weak) in zip(given, kinds, strict=True)]
    return region, unflatten(structure, firsts), unflatten(structure, nexts), other


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, max_iterations: Any = None) -> Any:
    """Replace `state` by `body(state)` for as long as `test(state)`, a scalar bool, holds, and give the last state.

    The state is a tree whose structure, shapes and types stay the same.
    The loop also ends after `max_iterations` steps: an integer, a named size or a traced scalar.
    """

    def goes_on(state: Any, count: Tracer | None, limit: Tracer | None) -> Tracer:
        if (holds := _scalar(call_user(test, "test", state), "the test's result")).type.dtype != "bool":
            raise user_error(TypeError, f"the test's result must be a bool, not {holds.type}")
        return holds if count is None else holds & (count < limit)

    def build(state: Any, limit: Any) -> Any:
        if isinstance(max_iterations, int) and max_iterations < 0:
            raise user_error(ValueError, f"max_iterations must not be negative, but is {max_iterations}")
        if limit is not None and (limit := _scalar(limit, "max_iterations")).type.dtype not in INTEGERS:
            raise user_error(TypeError, f"max_iterations must be an integer, not {limit.type}")
        region, first, following, _ = _trace_body(state, lambda _, state: (call_user(body, "body", state), None))
        zero = None if limit is None else convert(0, limit.type.dtype)
        # The body ends with the next test, so that each step is one stretch of kernels.
        with region.opened():
            count = None if zero is None else region.argument(zero.type) + 1
            region.end(flatten((goes_on(following, count, limit), following, count))[0])
        holds, (carried, structure) = goes_on(first, zero, limit), flatten((first, zero))
        is_known = isinstance(max_iterations, (Integral, Dimension))  # Then the loop can be differentiated.
        bound = {MAX_ITERATIONS: SIZE.encode(as_size(max_iterations))} if is_known else {}
        before = Region()
        with before.opened():
            flag = _flag(before.argument(holds.type))
            ir.Operation.create("scf.condition", operands=[flag, *(before.argument(x.type).value for x in carried)])
        results = emit("scf.while", [x.value for x in (holds, *carried)], [before, region], carried, bound)
        return unflatten(structure, results)[0]

    return _run(build, "while_loop", state, max_iterations)


def _scan_length(sequences: Sequence[Tracer], paths: Sequence[str], length: Any) -> Expr:
    lengths = {} if length is None else {as_size(length, "length"): "length"}
    for x, path in zip(sequences, paths, strict=True):
        if not x.ndim:
            raise user_error(ValueError, f"{path} is {x.type}, which has no axis to scan along")
        lengths.setdefault(x.type.shape[0], f"the length of {path}")
    if not lengths:
        raise user_error(ValueError, "needs an array in xs, or a length")
    if len(lengths) > 1:
        raise user_error(ValueError, ", but ".join(f"{what} is {size}" for size, what in list(lengths.items())[:2]))
    (count,) = lengths
    if count.is_constant and count.constant < 0:
        raise user_error(ValueError, f"length must not be negative, but is {count}")
    return count


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `state, y = body(state, x)` for each `x` along axis 0 of `xs`; give the last state and the `y`s, stacked.

    Each of the three is a tree, and may be None. Without `xs`, `length` gives the number of steps.
    With `reverse` the steps run from last to first, and each `y` still lies beside its `x`.
    """

    def build(state: Any, xs: Any) -> Any:
        trace, (leaves, structure) = current_trace(), flatten_tree(xs)
        sequences = list(map(as_array, leaves))
        count = _scan_length(sequences, leaf_paths(structure, "xs"), length)

        def step(region: Region, state: Any) -> tuple[Any, Any]:
            position = trace.apply(Size, size=region.block.arguments[0], dtype="int32")
            position = (show_size(count - 1) - position) if as_flag(reverse, "`reverse`") else position
            pair = call_user(body, "body", state, unflatten(structure, [take(x, position, 0) for x in sequences]))
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise user_error(TypeError, f"the body must give a pair (state, y), not {pair!r}")
            return pair[0], (position, pair[1])

        region, first, following, (position, y) = _trace_body(state, step, ir.IndexType.get())
        with region.opened():
            leaves, stacked = flatten_tree(y)
            rows = list(map(as_array, leaves))
            stacks = [region.argument(TensorType((count, *row.type.shape), row.type.dtype)) for row in rows]
            written = [overwrite(stack, position[None], row[None], 0) for stack, row in zip(stacks, rows, strict=True)]
            region.end(flatten((following, written))[0])
        blanks = [broadcast(convert(False, stack.type.dtype), stack.type.shape) for stack in stacks]
        carried, whole = flatten((first, unflatten(stacked, blanks)))
        bounds = [trace.index_value(size) for size in (ZERO, count, ONE)]
        return unflatten(whole, emit("scf.for", [*bounds, *(x.value for x in carried)], [region], carried))

    return _run(build, "scan", state, xs)
