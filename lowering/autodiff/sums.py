"""Adds up the cotangents that reach one value."""

from __future__ import annotations

from dataclasses import replace

from ferrule.dialect.types import accumulator
from ferrule.dialect.values import Placed, Value, full


class Sum:
    """Terms are added as they come, so that each can be freed; 16-bit ones in float32. Pieces wait to be joined."""

    def __init__(self, of: Value) -> None:
        self._of = of
        self._dense: Value | None = None
        self._placed: dict[object, Placed] = {}  # By where they lie.

    def _plus(self, total: Value | None, term: Value) -> Value:
        wide = accumulator(self._of.dtype)
        return term if total is None else total.astype(wide) + term.astype(wide)

    def add(self, term: Value | Placed) -> None:
        if isinstance(term, Value):
            self._dense = self._plus(self._dense, term)
        elif 0 not in term.piece.shape:
            earlier = self._placed.get(place := (term.starts, term.spans))
            self._placed[place] = replace(term, piece=self._plus(earlier.piece, term.piece)) if earlier else term

    def total(self, dtype: str) -> Value:
        layers: list[list[Placed]] = []  # The pieces of one layer are disjoint.
        for term in reversed(self._placed.values()):
            if (layer := next((each for each in layers if all(map(term.avoids, each))), None)) is None:
                layers.append(layer := [])
            layer.append(term)
        total = self._dense
        joined_dtype = dtype if total is None and len(layers) == 1 else accumulator(self._of.dtype)
        for layer in layers:
            joined = full(self._of.shape, 0, joined_dtype)
            for term in layer:
                joined = joined.insert(term.piece.astype(joined_dtype), term.starts, term.steps)
            total = self._plus(total, joined)
        return full(self._of.shape, 0, dtype) if total is None else total.astype(dtype)
