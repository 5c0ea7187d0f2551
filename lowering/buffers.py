"""The buffer plan: where each result of each launch lives."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.definition import STRING, Codec, list_of, walk
from ferrule.dialect.expr import Expr, product
from ferrule.dialect.types import dtype_name, itemsize
from ferrule.lowering import functions
from ferrule.lowering.functions import HOST, SHAPE, SIZE, WEIGHT
from ferrule.lowering.passes import register

BUFFERS = "ferrule.buffers"  # On a call: a slot for each result.
TEMPORARIES = "ferrule.temporaries"  # On a host function: for each temporary, the byte counts that it must hold.
PREPARED = "ferrule.prepared"  # On a host function: the byte count of each buffer that is filled once, at load.

Slot = tuple[str, int]


def _decode_slot(attribute: ir.Attribute) -> Slot:
    kind, index = STRING.decode(attribute).split()
    if kind not in ("output", "temporary", "prepared") or not index.isdecimal():
        raise ValueError
    return kind, int(index)


SLOTS = list_of(Codec[Slot]('like "temporary 0"', lambda slot: STRING.encode("{} {}".format(*slot)), _decode_slot))
TEMPORARY_SIZES, PREPARED_SIZES = list_of(SHAPE), list_of(SIZE)


def callee_name(call: ir.Operation) -> str:
    return ir.FlatSymbolRefAttr(call.attributes["callee"]).value


@register("ferrule-plan-buffers")
def plan_buffers(module: ir.Module) -> None:
    """Assign each call's results to outputs, to reused temporaries, or to buffers prepared once from weights."""
    dispatches = functions.dispatches(module)
    for host in functions.entries(module):
        if HOST in host.attributes and TEMPORARIES not in host.attributes:
            _plan(host, dispatches)


def _plan(host: ir.Operation, dispatches: dict[str, ir.Operation]) -> None:
    block = host.regions[0].blocks[0]
    calls = functions.children(host, "func.call")
    returned = list(functions.children(host, "func.return")[0].operands)
    fixed = {a for a, slot in zip(block.arguments, functions.slot_attributes(host), strict=True) if WEIGHT in slot}
    fixed |= {constant.result for constant in functions.children(host, "arith.constant")}
    last_use = {value: step for step, call in enumerate(calls) for value in (*call.results, *call.operands)}
    temporaries: list[list[Expr]] = []
    prepared: list[Expr] = []
    occupants: dict[int, ir.Value] = {}
    for step, call in enumerate(calls):
        dispatch = dispatches[callee_name(call)]
        shapes = functions.slot_shapes(dispatch, results=True)
        sizes = [
            product(shape) * itemsize(dtype_name(result.type.element_type))
            for shape, result in zip(shapes, call.results, strict=True)
        ]
        runs_once = (
            all(value in fixed for value in call.operands if isinstance(value.type, ir.ShapedType))
            and not any(result in returned for result in call.results)
            and _is_same_in_every_call(dispatch)
        )
        slots: list[Slot] = []
        for result, size in zip(call.results, sizes, strict=True):
            if result in returned:
                slots.append(("output", returned.index(result)))
            elif runs_once:
                slots.append(("prepared", len(prepared)))
                prepared.append(size)
                fixed.add(result)
            else:
                free = [slot for slot, value in occupants.items() if last_use[value] < step]
                slot = min(free, key=lambda s: _misfit(temporaries[s], size), default=len(temporaries))
                if slot == len(temporaries):
                    temporaries.append([])
                temporaries[slot] = _largest([*temporaries[slot], size])
                occupants[slot] = result
                slots.append(("temporary", slot))
        call.attributes[BUFFERS] = SLOTS.encode(slots)
    host.attributes[TEMPORARIES] = TEMPORARY_SIZES.encode(temporaries)
    host.attributes[PREPARED] = PREPARED_SIZES.encode(prepared)


def _is_same_in_every_call(dispatch: ir.Operation) -> bool:
    """It must take no run-time sizes, and look up no index, since a bad one is reported by each call."""
    return not functions.size_names(dispatch) and all(op.name != "tensor.extract" for op in walk(dispatch))


def _largest(sizes: list[Expr]) -> list[Expr]:
    distinct = list(dict.fromkeys(sizes))
    return [a for a in distinct if not any(a != b and (b - a).is_non_negative() for b in distinct)]


def _misfit(held: list[Expr], wanted: Expr) -> tuple[int, int]:
    """How much a temporary would grow, then how much of it would go unused, at a typical value of each name."""

    def typical(size: Expr) -> int:
        return size.substitute(dict.fromkeys(size.names, 128)).constant

    spare = max(map(typical, held)) - typical(wanted)
    return max(-spare, 0), spare
