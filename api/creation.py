"""New arrays. Outside a trace they are made without the compiler; inside one they are part of the program."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.context import active_trace, at_user_line, user_error
from ferrule.dimension import as_int, as_sequence
from ferrule.methods import forward
from ferrule.runtime import array
from ferrule.runtime.dtypes import as_dtype, convert

_DEFAULT_DTYPES = {"f": np.float32, "i": np.int32}


def host_array(value: Any, dtype: Any = None) -> np.ndarray:
    """Python numbers, or nested lists of them, as a NumPy array: by default float32, int32 or bool."""
    try:
        values = np.asarray(value)
    except ValueError as reason:
        raise user_error(ValueError, f"cannot make an array of this {type(value).__name__}: {reason}") from None
    with at_user_line():
        default = _DEFAULT_DTYPES.get(as_dtype(values.dtype).kind, values.dtype)
        return convert(values, as_dtype(default if dtype is None else dtype), "the value")


def is_traced(target: str | None) -> bool:
    is_active = active_trace.get() is not None
    if is_active and target is not None:
        raise user_error(ValueError, "an array made inside a traced function cannot have a target of its own")
    return is_active


def asarray(x: Any, dtype: Any = None, target: str | None = None) -> Any:
    """Copy values to a device, once. Inside a traced function, make them a traced array."""
    if is_traced(target):
        return forward("creation.asarray")(x, dtype)
    with at_user_line():
        return array.asarray(x, dtype, target)


def zeros(shape: Any, dtype: Any = None, target: str | None = None) -> Any:
    """An array of zeros, float32 by default."""
    if is_traced(target):
        return full(shape, 0.0, dtype)
    with at_user_line():
        return array.zeros(shape, dtype, target)


def ones(shape: Any, dtype: Any = None, target: str | None = None) -> Any:
    """An array of ones, float32 by default."""
    return full(shape, 1.0, dtype, target)


def full(shape: Any, fill_value: Any, dtype: Any = None, target: str | None = None) -> Any:
    """An array of one value, by default of that value's type."""
    if is_traced(target):
        return forward("creation.full")(shape, fill_value, dtype)
    sizes = tuple(as_int(size, "full: a size") for size in as_sequence(shape))
    is_array = isinstance(fill_value, np.generic) or hasattr(fill_value, "__dlpack__")
    value = array.to_numpy(fill_value) if is_array else host_array(fill_value, dtype)
    try:
        values = np.broadcast_to(value, sizes)
    except ValueError:
        raise user_error(
            ValueError, f"full: cannot fill the shape {sizes} with a value of shape {value.shape}"
        ) from None
    return asarray(values, dtype, target)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, target: str | None = None) -> Any:
    """Evenly spaced values in `[start, stop)`: int32 by default, or float32 if an argument is a float."""
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(step, (int, float, np.number)) and step == 0:
        raise user_error(ValueError, "arange: the step is zero")
    if is_traced(target):
        return forward("creation.arange")(start, stop, step, dtype)
    bounds = [x if isinstance(x, (float, np.floating)) else as_int(x, "arange: a bound") for x in (start, stop, step)]
    return asarray(host_array(np.arange(*bounds), dtype), target=target)
