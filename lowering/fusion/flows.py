"""The minimum cut of a flow network."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise

SOURCE, SINK = "source", "sink"


class Network:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = self._room[start].get(end, 0) + capacity
        self._room[end].setdefault(start, 0)

    def sink_side(self) -> set[Hashable]:
        """The vertices beyond the minimum cut that lies nearest to the sink."""
        while SOURCE in (following := self._ways_to_sink()):
            way: list[Hashable] = [SOURCE]
            while way[-1] != SINK:
                way.append(following[way[-1]])
            path = list(pairwise(way))
            amount = min(self._room[start][end] for start, end in path)
            for start, end in path:
                self._room[start][end] -= amount
                self._room[end][start] += amount
        return set(following)

    def _ways_to_sink(self) -> dict[Hashable, Hashable]:
        """For each vertex that can still send something to the sink, the next one on a shortest way there."""
        following: dict[Hashable, Hashable] = {SINK: SINK}
        pending = deque[Hashable]([SINK])
        while pending and SOURCE not in following:
            end = pending.popleft()
            for start in self._room[end]:
                if start not in following and self._room[start][end] > 0:
                    following[start] = end
                    pending.append(start)
        return following
