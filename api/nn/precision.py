"""Computing 16-bit floats in float32, with one rounding at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule.promotion import as_array, convert, widen
from ferrule.tracer import Tracer


def rounded_once(function: Callable[[Tracer], Tracer], x: Any) -> Tracer:
    x = as_array(x, floating=True)
    return convert(function(widen(x)), x.type.dtype)
