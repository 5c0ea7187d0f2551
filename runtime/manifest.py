"""A program as JSON, and the checks that make one read from a file hang together."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from ferrule.runtime.devices import family_of
from ferrule.runtime.dtypes import DTYPES
from ferrule.runtime.plan import Entry, Launch, Program, Size, TensorSpec
from ferrule.runtime.sizes import evaluate
from ferrule.runtime.tree import decode_nesting

FORMAT, VERSION = "ferrule", 1
_DTYPE_NAMES = {dtype.name for dtype in DTYPES}
_field_types = cache(get_type_hints)


def encode_manifest(program: Program) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "target": program.target,
        "binaries": len(program.binaries),
        "kernels": [dataclasses.asdict(kernel) for kernel in program.kernels],
        "entries": [dataclasses.asdict(entry) for entry in program.entries],
        "weights": {name: dataclasses.asdict(spec) for name, spec in program.weights.items()},
    }


def decode_manifest(manifest: dict[str, Any], binaries: tuple[bytes, ...], constants: dict[str, np.ndarray]) -> Program:
    """Raises ValueError, naming the fault, unless the manifest describes a consistent program."""
    hints = _field_types(Program)
    fields = {
        name: _decode(hints[name], manifest.get(name), name) for name in ("target", "kernels", "entries", "weights")
    }
    program = Program(**fields, binaries=binaries, constants=constants)
    _check_program(program)
    return program


def _decode(kind: Any, data: Any, path: str) -> Any:
    """JSON data as a value of one of the plan's annotated types."""
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = _field_types(kind)
        if isinstance(data, dict) and data.keys() == hints.keys():
            return kind(**{name: _decode(hints[name], value, f"{path}.{name}") for name, value in data.items()})
    elif origin is tuple:
        if isinstance(data, list):
            return tuple(_decode(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(data))
    elif origin is dict:
        if isinstance(data, dict):
            return {key: _decode(arguments[1], item, f"{path}[{key!r}]") for key, item in data.items()}
    elif origin is Literal:
        if data in arguments:
            return data
    elif origin is types.UnionType and isinstance(data, dict):
        for member in filter(dataclasses.is_dataclass, arguments):  # No two have the same fields.
            if data.keys() == _field_types(member).keys():
                return _decode(member, data, path)
    elif type(data) in (arguments if origin is types.UnionType else (kind,)):
        return data
    raise ValueError(f"{path} is malformed")


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_program(program: Program) -> None:
    family_of(program.target)
    for kernel in program.kernels:
        _require(0 <= kernel.binary < len(program.binaries), f"kernel '{kernel.name}' has no binary")
        is_launchable = kernel.max_workgroups > 0 and kernel.threads > 0 and kernel.shared_bytes >= 0
        _require(is_launchable, f"kernel '{kernel.name}' has no workgroups or threads")
    specs: list[TensorSpec] = list(program.weights.values())
    for entry in program.entries:
        specs += entry.inputs + entry.outputs
        _check_entry(program, entry)
    for spec in specs:
        _require(spec.dtype in _DTYPE_NAMES, f"{spec.dtype!r} is not an element type")


def _check_entry(program: Program, entry: Entry) -> None:
    decode_nesting(entry.nesting, len(entry.inputs), len(entry.outputs))
    resident = {"prepared": len(entry.prepared), "weight": len(program.weights)}
    per_call = {"input": len(entry.inputs), "output": len(entry.outputs), "temporary": len(entry.temporaries)}
    sizes = [size for spec in entry.inputs + entry.outputs for size in spec.shape]
    sizes += [size for choices in entry.temporaries for size in choices]
    sizes += [size for rule in entry.requirements for size in (rule.left, rule.right)]
    sizes += [size for launch in entry.launches for size in _check_launch(program, launch, resident | per_call)]
    names = {size: 1 for spec in entry.inputs for size in spec.shape if isinstance(size, str)}
    try:
        for size in sizes:
            evaluate(size, names)
        for launch in entry.preparations:
            for size in _check_launch(program, launch, resident):
                evaluate(size, {})
    except KeyError as name:
        raise ValueError(f"no input of '{entry.name}' gives the dimension {name}") from None


def _check_launch(program: Program, launch: Launch, counts: dict[str, int]) -> Iterator[Size]:
    """Checks its references, and yields the sizes that it evaluates."""
    for other in launch.alternatives:
        yield from _check_launch(program, Launch(other, launch.buffers), counts)
    _require(0 <= launch.kernel < len(program.kernels), f"there is no kernel {launch.kernel}")
    for buffer in launch.buffers:
        _require(0 <= buffer.index < counts.get(buffer.kind, 0), f"there is no {buffer.kind} {buffer.index}")
    kernel = program.kernels[launch.kernel]
    yield from (kernel.tiles, *kernel.sizes, *(size for rule in kernel.guard for size in (rule.left, rule.right)))
    for tiled in kernel.tensor_maps:
        ranks_agree = len(tiled.extents) == len(tiled.box) == len(tiled.strides) + 1
        is_known = tiled.itemsize in (1, 2, 4, 8) and tiled.swizzle in (0, 32, 64, 128)
        is_valid = ranks_agree and is_known and 0 <= tiled.buffer < len(launch.buffers)
        _require(is_valid, f"kernel '{kernel.name}' has a malformed tensor map")
        yield from (*tiled.extents, *tiled.strides)
