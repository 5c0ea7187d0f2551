"""Counting in shared memory, and the stores that the counts direct: the steps of a radix sort."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.expr import Expr
from ferrule.dialect.order import DIGIT_BITS, DIGITS
from ferrule.lowering.threads.emitter import EXTRA_EMITTERS, Emitter
from ferrule.lowering.tile.ordering import Claim, Put, Tally
from ferrule.lowering.values import Term, integer


def _position(emitter: Emitter, number: ir.Value) -> Expr:
    return emitter.indices.variable(Term(number).cast(emitter.indices.type).value)


class _Team:
    """The threads that share a row. Each holds one digit at a time, and its *peers* are those with the same."""

    def __init__(self, emitter: Emitter, op: Claim) -> None:
        self.emitter, self.machine, self.indices = emitter, emitter.machine, emitter.indices
        self.counters, self.size = emitter.buffers[op.counters], emitter.schedule.column_threads
        self.is_subgroup = self.size == self.machine.subgroup
        self.first = self.indices.start(emitter.layout.rows, emitter.schedule.rows) * DIGITS
        self.lane = Term(self.indices.emit32(self.indices.digit(1, self.size)))
        self.own_bit = self.lane.like(1) << self.lane
        if not self.is_subgroup:
            self.masks = self.machine.allocate_shared(integer(32), *op.counters.type.shape)

    def claim(self, digit: ir.Value) -> ir.Value:
        machine, word, counter = self.machine, integer(32), self.first + _position(self.emitter, digit)
        if self.size == 1:
            (slot,) = machine.load(self.counters, word, counter, 1)
            machine.add_to_shared(self.counters, counter, self.own_bit.value)
            return slot
        peers = Term(machine.match(digit, DIGIT_BITS)) if self.is_subgroup else self._peers_through_shared(counter)
        earlier = machine.count_ones((peers & self.own_bit - 1).value)
        slot = Term(machine.load(self.counters, word, counter, 1)[0]) + Term(earlier)
        wait = machine.sync_warp if self.is_subgroup else machine.barrier
        wait()
        with self.emitter.mover.only_if((peers >> self.lane).equals(1).value):  # The last of the peers.
            machine.store(self.counters, word, counter, [(slot + 1).value])
        wait()
        return slot.value

    def _peers_through_shared(self, mask: Expr) -> Term:
        machine, word = self.machine, integer(32)
        machine.store(self.masks, word, mask, [self.indices.int32(0)])
        machine.barrier()
        machine.add_to_shared(self.masks, mask, self.own_bit.value)
        machine.barrier()
        return Term(machine.load(self.masks, word, mask, 1)[0])


def _emit_claim(emitter: Emitter, op: Claim) -> None:
    emitter.define_all([op.result], list(map(_Team(emitter, op).claim, emitter.flatten([op.digits]))))


def _emit_tally(emitter: Emitter, op: Tally) -> None:
    for number in emitter.flatten([op.bins]):
        emitter.machine.add_to_shared(
            emitter.buffers[op.counters], _position(emitter, number), emitter.indices.int32(1)
        )


def _emit_put(emitter: Emitter, op: Put) -> None:
    values, offsets = emitter.flatten([op.tile]), emitter.flatten([op.offsets])
    conditions = [None] * len(values) if op.wanted is None else emitter.flatten([op.wanted])
    for value, offset, condition in zip(values, offsets, conditions, strict=True):
        position = emitter.expression(op.start) + _position(emitter, offset)
        with emitter.mover.only_if(condition):
            emitter.machine.store(emitter.buffers[op.buffer], integer(32), position, [value])


EXTRA_EMITTERS[Claim.name] = _emit_claim
EXTRA_EMITTERS[Tally.name] = _emit_tally
EXTRA_EMITTERS[Put.name] = _emit_put
EXTRA_EMITTERS["gpu.barrier"] = lambda emitter, op: emitter.machine.barrier()
