"""The `expected-error` comments that `ferrule-opt --verify-diagnostics` checks."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ferrule.tools.console import InputError

COMMENT = re.compile(
    r"expected-error(?P<regex>-re)? *(?:@(?P<place>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}"
)


@dataclass(frozen=True)
class Expectation:
    written_at: str  # `file:line`, as is `expected_at`.
    expected_at: str | None  # None for a fault that has no location.
    text: str
    is_regex: bool

    def is_met_by(self, fault: InputError) -> bool:
        line = fault.where and fault.where.rpartition(":")[0]
        if (line or None) != self.expected_at:
            return False
        if not self.is_regex:
            return self.text in fault.message
        parts = re.split(r"\{\{(.*?)\}\}", self.text)  # Literal text and patterns, in turn.
        pattern = "".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
        try:
            return re.search(pattern, fault.message) is not None
        except re.error as reason:
            raise InputError(f"invalid regular expression: {reason}", self.written_at) from None


def find_expectations(name: str, text: str) -> list[Expectation]:
    comments = {number: comment for number, line in enumerate(text.split("\n"), 1) if (comment := COMMENT.search(line))}

    def expected_at(number: int, place: str | None) -> str | None:
        if place == "unknown":
            return None
        if place in ("above", "below"):
            while number in comments:
                number += 1 if place == "below" else -1
            return f"{name}:{number}"
        return f"{name}:{number + int(place or 0)}"

    return [
        Expectation(f"{name}:{number}", expected_at(number, comment["place"]), comment["text"], bool(comment["regex"]))
        for number, comment in comments.items()
    ]


def find_surprises(expectations: list[Expectation], fault: InputError | None) -> list[InputError]:
    """The expectations that were not met, and the fault if none foresaw it."""
    unmet = [expectation for expectation in expectations if not (fault and expectation.is_met_by(fault))]
    surprises = [InputError(f'expected error "{each.text}" was not produced', each.written_at) for each in unmet]
    if fault and len(unmet) == len(expectations):
        surprises.insert(0, InputError(f"unexpected error: {fault.message}", fault.where))
    return surprises
