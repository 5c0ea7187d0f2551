"""Reads a function into a graph, and expands each gradient as it comes.

Every size that is not constant is an unknown one to the type rules, as it is when the IR is verified.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

import ferrule.lowering.autodiff.control  # noqa: F401
from ferrule.dialect import differentiation as ops
from ferrule.dialect.definition import read_attribute, view, walk
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.differentiation import CHECKPOINT, CUSTOM_GRADIENT, MAX_ITERATIONS
from ferrule.dialect.expr import Expr
from ferrule.dialect.graph import Block, Constant, current_block
from ferrule.dialect.tensor_op import TensorOp
from ferrule.dialect.types import DTYPES, TensorType, unknown_size
from ferrule.dialect.values import Value, apply
from ferrule.lowering.autodiff.nodes import Branch, Checkpoint, Custom, Foreign, Loop, While, is_float
from ferrule.lowering.autodiff.rows import lift_rows
from ferrule.lowering.autodiff.sweep import gradients
from ferrule.lowering.control.shapes import CONTROL_OPS, blocks_of, handed_values, state_arguments, step_count
from ferrule.lowering.dataflow import index_expression
from ferrule.lowering.functions import DIMS, SHAPE, SIZE, slot_attributes

_MARKERS = {op.name for op in (ops.Watch, ops.StopGradient, ops.Seed, ops.Gradient, ops.Cotangent, ops.Supply)}
_REGION = "scf.execute_region"


def steers_gradients(op: ir.Operation) -> bool:
    name = op.name
    return name in _MARKERS or (name == _REGION and (CHECKPOINT in op.attributes or CUSTOM_GRADIENT in op.attributes))


def _as_unknown(size: Expr) -> Expr:
    return size.substitute({name: Expr.variable(f"?{name}") for name in size.names})


def _type_of(value: ir.Value) -> TensorType:
    try:
        return TensorType.from_ir(value.type)
    except ValueError:
        return TensorType((), str(value.type))


def _operations(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block]


def _is_on_tensors(op: ir.Operation) -> bool:
    blocks = blocks_of(op)
    passed = [*op.results, *(argument for block in blocks for argument in state_arguments(block))]
    return len(blocks) == len(op.regions) and all(isinstance(x.type, ir.RankedTensorType) for x in passed)


def _read_splat(op: ir.Operation) -> list[Value] | None:
    dense = op.attributes["value"] if op.name == "arith.constant" else None
    if (
        not (isinstance(dense, ir.DenseElementsAttr) and dense.is_splat)
        or (type_ := _type_of(op.result)).dtype not in DTYPES
    ):
        return None
    return [Value(TensorType((), type_.dtype), Constant(dense.get_splat_value().value)).broadcast(type_.shape)]


class Reader:
    def __init__(self) -> None:
        self._values: dict[ir.Value, Value] = {}
        self._sizes: dict[ir.Value, Expr] = {}
        self._seeds: dict[ir.Value, list[tuple[Value, Value]]] = {}
        self._open: list[Block] = []  # Outermost first.

    def read_function(self, function: ir.Operation) -> Block:
        if len(function.regions[0].blocks) != 1:
            raise Diagnostic.at(function, "must have a body of one block")
        source = function.regions[0].blocks[0]
        types = list(map(_type_of, source.arguments))
        for position, slot in enumerate(slot_attributes(function)):
            if DIMS in slot:
                shape = tuple(map(_as_unknown, read_attribute(function, DIMS, SHAPE, slot)))
                types[position] = TensorType(shape, types[position].dtype)
        return self._read_block(source, types)

    def _value(self, user: ir.Operation, source: ir.Value) -> Value:
        if source not in self._values:
            what = "seeds, which only 'ferrule.gradient' can" if source in self._seeds else "a size as a tensor"
            raise Diagnostic.at(user, f"reads {what}")
        return self._values[source]

    def _size(self, user: ir.Operation, source: ir.Value) -> Expr:
        if source not in self._sizes:
            raise Diagnostic.at(user, "takes a size that does not follow from the arguments' shapes")
        return self._sizes[source]

    def _predicate(self, op: ir.Operation) -> Value:
        flag = op.operands[0]
        if isinstance(flag, ir.OpResult) and flag.owner.name == "tensor.extract" and len(flag.owner.operands) == 1:
            flag = flag.owner.operands[0]
        return self._value(op, flag)

    def _read_block(self, source: ir.Block, types: Iterable[TensorType] = ()) -> Block:
        *body, last = _operations(source)
        with Block().opened() as block:
            self._values.update(zip(state_arguments(source), map(Value, types), strict=True))
            self._read_all(body)
        block.outputs = [self._predicate(last)] if last.name == "scf.condition" else []
        block.outputs += [self._value(last, x) for x in handed_values(last)]
        return block

    def _read_all(self, operations: Sequence[ir.Operation]) -> None:
        self._open.append(current_block.get())
        for op in operations:
            with op.location:
                if (results := self._read(op)) is not None:
                    self._values.update(zip(op.results, results, strict=True))
        self._open.pop()

    def _read(self, operation: ir.Operation) -> Sequence[Value] | None:
        match op := view(operation):
            case ops.Seed():
                earlier = [] if op.earlier is None else self._seeds_of(operation, op.earlier)
                pair = self._value(operation, op.y), self._value(operation, op.cotangent)
                self._seeds[op.result] = [*earlier, pair]
                return None
            case ops.Gradient():
                if op.result not in self._values:
                    self._read_gradients(op)
                return None
            case ops.Cotangent() | ops.Supply():
                raise op.error(f"must be directly inside an '{_REGION}' that has '{CUSTOM_GRADIENT}'")
            case TensorOp():
                return [self._read_op(op)]
        if (operation.name in CONTROL_OPS or steers_gradients(operation)) and _is_on_tensors(operation):
            return self._read_regions(operation)
        if (size := self._as_size(operation)) is not None:
            self._sizes[operation.result] = size
            return None
        return _read_splat(operation) or self._read_foreign(operation)

    def _read_op(self, op: TensorOp) -> Value:
        operation = op.operation
        fields = op.settings(lambda source: self._size(operation, source))
        for name, operand in op.operands.items():
            if operand.arity != "variadic" and (source := getattr(op, name)) is not None:
                fields[name] = (self._size if operand.base == "!builtin.index" else self._value)(operation, source)
        try:
            return apply(type(op), **fields)
        except Diagnostic as fault:
            raise op.error(fault.message, fault.kind) from None

    def _as_size(self, op: ir.Operation) -> Expr | None:
        if op.name == "tensor.dim":
            shape = self._value(op, op.operands[0]).shape
            return next((size for i, size in enumerate(shape) if self._sizes.get(op.operands[1]) == i), None)
        sizes = [self._sizes[x] for x in op.operands if x in self._sizes]
        return index_expression(op, sizes) if len(sizes) == len(op.operands) else None

    def _read_foreign(self, op: ir.Operation) -> Sequence[Value]:
        operands = []
        for inner in (op, *walk(op)):
            if steers_gradients(inner):
                raise Diagnostic.at(op, "must be one block that passes on only tensors, since it involves gradients")
            operands += inner.operands
        sizes = {x: self._sizes[x] for x in operands if x in self._sizes}
        node = Foreign(op, {x: self._value(op, x) for x in operands if x in self._values or x in self._seeds}, sizes)
        return [Value(_type_of(result), node) for result in op.results]

    def _seeds_of(self, user: ir.Operation, source: ir.Value) -> list[tuple[Value, Value]]:
        if source not in self._seeds:
            raise Diagnostic.at(user, "needs seeds that come from 'ferrule.seed'")
        return self._seeds[source]

    def _read_gradients(self, op: ops.Gradient) -> None:
        """Expand this gradient, and all that can share its backward pass."""
        seeds, home = self._seeds_of(op.operation, op.seeds), self._value(op.operation, op.x).block
        if any(self._open.index(y.block) > self._open.index(home) for y, _ in seeds):
            raise op.error("needs its variable in the block of what is differentiated; add a 'ferrule.watch' there")
        users = [view(use.owner) for use in op.seeds.uses][::-1]
        variables = {
            user.result: self._values[user.x]
            for user in users
            if isinstance(user, ops.Gradient) and user.operation.block == op.operation.block
            if user.x in self._values and self._values[user.x].block is home and user.result not in self._values
        }
        self._values.update(zip(variables, gradients(list(variables.values()), seeds), strict=True))

    def _read_regions(self, op: ir.Operation) -> Sequence[Value]:
        sources = blocks_of(op)
        if op.name == "scf.if":
            return Branch(self._predicate(op), [self._read_block(source) for source in sources]).results
        if op.name == _REGION:
            is_custom = CUSTOM_GRADIENT in op.attributes
            return self._read_custom(op) if is_custom else Checkpoint(self._read_block(sources[0])).results
        state = [self._value(op, x) for x in handed_values(op)]
        if op.name == "scf.while":
            test = self._read_block(sources[0], [x.type for x in state])
            step = self._read_block(sources[1], [x.type for x in test.outputs[1:]])
            limit = _as_unknown(read_attribute(op, MAX_ITERATIONS, SIZE)) if MAX_ITERATIONS in op.attributes else None
            return While(state, [test, step], limit).results
        (start, stop, stride), index = (self._size(op, bound) for bound in list(op.operands)[:3]), unknown_size()
        if stride.is_below(1):
            raise Diagnostic.at(op, "needs a positive step")
        self._sizes[sources[0].arguments[0]] = start + index * stride
        body = self._read_block(sources[0], [x.type for x in state])
        loop = Loop(state, body, len(state), index, step_count(start, stop, stride))
        results = list(loop.results)
        lift_rows(loop)
        return results

    def _read_custom(self, op: ir.Operation) -> Sequence[Value]:
        """The ops before the first cotangent are the forward pass, and become part of the block around the region."""
        *body, last = _operations(blocks_of(op)[0])
        middle = next(
            (i for i, each in enumerate(body) if each.name in (ops.Cotangent.name, ops.Supply.name)), len(body)
        )
        nodes, forward = current_block.get().nodes, Block()
        start = len(nodes)
        self._read_all(body[:middle])
        if not all(x in self._values for x in last.operands):
            raise Diagnostic.at(last, "must give values that are computed before the first 'ferrule.cotangent'")
        forward.nodes, forward.outputs = nodes[start:], [self._values[x] for x in last.operands]
        inputs, known = [], set()
        with Block().opened() as rule:
            cotangents = dict(zip(last.operands, [Value(x.type) for x in forward.outputs], strict=True))
            for each in body[middle:]:
                match marker := view(each):
                    case ops.Cotangent():
                        if list(last.operands).count(marker.x) != 1:
                            raise marker.error("needs a value that its region yields once")
                        self._values[marker.result] = cotangents[marker.x]
                    case ops.Supply():
                        known.add(x := self._value(each, marker.x))
                        if marker.cotangent is not None:
                            inputs.append(x)
                            rule.outputs.append(self._value(each, marker.cotangent))
                    case _:
                        self._read_all([each])
        hidden = [x for x in forward.free_values() if is_float(x) and x not in known]
        return Custom(forward.outputs, inputs, hidden, rule).results
