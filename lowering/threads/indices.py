"""Emits index expressions as integer arithmetic, computing each part once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from mlir import ir

from ferrule.dialect.expr import ZERO, Atom, Expr, Variable
from ferrule.lowering.threads.layout import Digit, Spread
from ferrule.lowering.values import Term, create, integer, number_attribute


class Indices:
    """Made at the start of a kernel's body, which is where it puts constants and the thread's coordinates."""

    def __init__(self, width: int, thread: ir.Value) -> None:
        self.type, self.thread = integer(width), thread
        self._constants: dict[ir.Attribute, ir.Value] = {}
        self.at_entry = ir.InsertionPoint(Term.constant(0, self.type).value.owner)
        # In a loop where so many threads do the work of more, in rounds: their number, and the loop's index.
        self.rounds: tuple[int, Expr] | None = None
        self._values: dict[str, ir.Value] = {}
        self._variables: dict[ir.Value, Expr] = {}
        self._cache: ChainMap[Hashable, ir.Value] = ChainMap()

    def constant(self, number: float, element: ir.Type | None = None) -> ir.Value:
        element = element or self.type
        if (value := number_attribute(number, element)) not in self._constants:
            with self.at_entry:
                self._constants[value] = create("arith.constant", element, value=value)
        return self._constants[value]

    def int32(self, number: int) -> ir.Value:
        return self.constant(number, integer(32))

    def variable(self, value: ir.Value, name: str | None = None, bound: int | None = None) -> Expr:
        """A variable that stands for a non-negative value of the index type."""
        if value not in self._variables:
            name = name or f"#value{len(self._values):05}"
            self._values[name], self._variables[value] = value, Expr.variable(name, bound)
        return self._variables[value]

    def digit(self, stride: int, count: int) -> Expr:
        if self.rounds and stride * count > (threads := self.rounds[0]):
            return self.digit(stride, threads // stride) + self.rounds[1] * (threads // stride)
        if (name := f"#digit{stride}x{count}") not in self._values:
            with self.at_entry:
                shifted = Term(self.thread) >> stride.bit_length() - 1
                self.variable((shifted & count - 1).cast(self.type).value, name, count)
        return Expr.variable(name, count)

    def start(self, spread: Spread, size: int) -> Expr:
        """The first element that this thread holds of an axis."""
        digits: tuple[Digit, ...] = spread.digits if size > 1 else ()
        return sum((self.digit(digit.stride, digit.count) * digit.step for digit in digits), ZERO)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Wrap the building of a nested block, whose values are of no use after it."""
        self._cache = self._cache.new_child()
        yield
        self._cache = self._cache.parents

    def once(self, key: Hashable, compute: Callable[[], ir.Value]) -> ir.Value:
        if (value := self._cache.get(key)) is None:
            value = self._cache[key] = compute()
        return value

    def binary(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.once((name, left, right), lambda: create(name, left.type, [left, right]))

    def is_below(self, left: Expr, right: Expr) -> ir.Value:
        return self.once((left, right), lambda: (Term(self.emit(left)) < Term(self.emit(right))).value)

    def emit32(self, expr: Expr | int) -> ir.Value:
        return Term(self.emit(Expr.of(expr))).cast(integer(32)).value

    def emit(self, expr: Expr) -> ir.Value:
        return self.constant(expr.constant) if expr.is_constant else self.once(expr, lambda: self._sum(expr))

    def _sum(self, expr: Expr) -> ir.Value:
        if expr.constant:
            return self.binary("arith.addi", self.emit(expr - expr.constant), self.constant(expr.constant))
        total = None
        for monomial, factor in expr.sorted_terms:
            term, *factors = [*map(self._atom, monomial), *([self.constant(factor)] if factor != 1 else [])]
            for value in factors:
                term = self.binary("arith.muli", term, value)
            total = term if total is None else self.binary("arith.addi", total, term)
        return total

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Variable):
            return self._values[atom.name]
        numerator, divisor = self.emit(atom.numerator), self.emit(atom.divisor)
        if not atom.divisor.is_constant:  # A size may be zero, and then nothing uses the quotient.
            divisor = self.binary("arith.maxui", divisor, self.constant(1))
        if atom.numerator.is_non_negative():
            return self.binary("arith.divui", numerator, divisor)
        # For a negative n, n // d is ~(~n // d).
        sign = self.binary("arith.shrsi", numerator, self.constant(self.type.width - 1))
        flipped = self.binary("arith.divui", self.binary("arith.xori", numerator, sign), divisor)
        return self.binary("arith.xori", flipped, sign)
