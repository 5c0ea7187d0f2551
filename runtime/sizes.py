"""Evaluates the size expressions of a plan. Their text is parsed and walked, never run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

from ferrule.runtime.plan import Requirement, Size

Dimensions = Mapping[str, int]

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    # A divisor is zero only when a tensor is empty, and then nothing is done with the quotient.
    ast.FloorDiv: lambda numerator, divisor: numerator // divisor if divisor else 0,
}


def evaluate(size: Size, dimensions: Dimensions) -> int:
    """Raises ValueError for text that is not a size, and KeyError for a name that has no value."""
    return size if isinstance(size, int) else _parse(size)(dimensions)


def holds(rule: Requirement, dimensions: Dimensions) -> bool:
    left, right = evaluate(rule.left, dimensions), evaluate(rule.right, dimensions)
    return left == right if rule.relation == "==" else left <= right


@lru_cache(maxsize=4096)
def _parse(text: str) -> Callable[[Dimensions], int]:
    try:
        return _evaluator(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):  # The parser's answers to deep nesting.
        raise ValueError(f"{text!r} is not a size") from None


def _evaluator(node: ast.expr) -> Callable[[Dimensions], int]:
    match node:
        case ast.Constant(value=int(value)):
            return lambda _: value
        case ast.Name(id=name):
            return operator.itemgetter(name)
        case ast.UnaryOp(op=ast.USub()):
            operand = _evaluator(node.operand)
            return lambda dimensions: -operand(dimensions)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            combine, left, right = _OPERATORS[type(node.op)], _evaluator(node.left), _evaluator(node.right)
            return lambda dimensions: combine(left(dimensions), right(dimensions))
    raise SyntaxError
