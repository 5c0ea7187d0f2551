"""Runs a schedule as one replay of a CUDA graph."""

from __future__ import annotations

import ctypes
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from ferrule.runtime.cuda_driver import DEFAULT_STREAM, call, failure
from ferrule.runtime.device import Device, Schedule, Step, arena_offsets
from ferrule.runtime.plan import TensorMap
from ferrule.runtime.sizes import Dimensions, evaluate

# A loop that keeps its last result alternates between two sets of addresses, and two such loops between four.
MAX_GRAPHS = 4
_MIN_STRIDE = 16


class _Descriptor:
    """A tensor map at known sizes, encoded for the address that it was last given."""

    def __init__(self, tiled: TensorMap, dimensions: Dimensions) -> None:
        extents = [evaluate(extent, dimensions) for extent in tiled.extents]
        strides = [evaluate(stride, dimensions) for stride in tiled.strides]
        if min(extents) < 1:  # The driver refuses an empty tensor, so describe the one element that every buffer has.
            extents, strides = [1] * len(extents), [_MIN_STRIDE] * len(strides)
        swizzle = f"{tiled.swizzle}B" if tiled.swizzle else "NONE"
        self.buffer, self._address, self._rank = tiled.buffer, 0, len(extents)
        self._type = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{tiled.itemsize * 8}")
        self._layout = (
            [driver.cuuint64_t(extent) for extent in extents],
            [driver.cuuint64_t(stride) for stride in strides or [_MIN_STRIDE]],  # Unread at rank 1, but never null.
            [driver.cuuint32_t(size) for size in tiled.box],
            [driver.cuuint32_t(1) for _ in extents],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        self._encoded: Any = None

    def over(self, address: int) -> int:
        """Where the descriptor of a buffer at this address lies on the host, until the next is asked for."""
        if address != self._address:
            self._encoded = call(driver.cuTensorMapEncodeTiled, self._type, self._rank, address, *self._layout)
            self._address = address
        return self._encoded.getPtr()


class _Node:
    """A step's parameters, laid out for the driver. It copies them, so a schedule's graphs share this."""

    def __init__(self, step: Step, dimensions: Dimensions) -> None:
        self.step = step
        self._descriptors = [_Descriptor(tiled, dimensions) for tiled in step.kernel.tensor_maps]
        self._values = (ctypes.c_int64 * (len(step.slots) + len(step.sizes)))(*[0] * len(step.slots), *step.sizes)
        start = ctypes.addressof(self._values)
        pointers = range(start, start + ctypes.sizeof(self._values), ctypes.sizeof(ctypes.c_int64))
        self._pointers = (ctypes.c_void_p * (len(pointers) + len(self._descriptors)))(*pointers)
        self._parameters = self._with_geometry(driver.CUDA_KERNEL_NODE_PARAMS())
        self._parameters.func = step.function.handle
        self._parameters.kernelParams = ctypes.addressof(self._pointers)

    def _with_geometry(self, record: Any) -> Any:
        record.gridDimX, record.gridDimY, record.gridDimZ = self.step.workgroups, 1, 1
        record.blockDimX, record.blockDimY, record.blockDimZ = self.step.kernel.threads, 1, 1
        record.sharedMemBytes = self.step.kernel.shared_bytes
        return record

    def _aim(self, table: Sequence[int]) -> None:
        addresses: list[Any] = [table[slot] for slot in self.step.slots]
        self._values[: len(addresses)] = addresses
        for position, descriptor in enumerate(self._descriptors, len(self._values)):
            self._pointers[position] = descriptor.over(addresses[descriptor.buffer])

    def launch(self, table: Sequence[int], stream: Any, follows_kernel: bool) -> None:
        self._aim(table)
        config = self._with_geometry(driver.CUlaunchConfig())
        config.hStream = stream
        if follows_kernel and self.step.kernel.overlaps:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [attribute], 1
        (status,) = driver.cuLaunchKernelEx(config, self.step.function.handle, ctypes.addressof(self._pointers), 0)
        if status:
            raise failure(status, f"launching kernel '{self.step.kernel.name}'")

    def patch(self, table: Sequence[int], executable: Any, node: Any) -> None:
        self._aim(table)
        call(driver.cuGraphExecKernelNodeSetParams, executable, node, self._parameters)


class _Graph:
    """An instantiated graph, and the addresses that it now uses."""

    def __init__(self, nodes: Sequence[_Node], table: Sequence[int], stream: Any) -> None:
        # Relaxed, so that other threads, and finalizers in this one, may call the driver meanwhile.
        call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        captured: dict[int, Any] = {}
        try:
            for position, node in enumerate(nodes):
                node.launch(table, stream, follows_kernel=position > 0)
                status, _, _, _, latest, *_ = driver.cuStreamGetCaptureInfo(stream)
                if status:
                    raise failure(status, "cuStreamGetCaptureInfo")
                captured.update({int(handle): driver.CUgraphNode(int(handle)) for handle in latest})
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
            if not status:  # Patches name the nodes of this graph, so it lives as long as its instance.
                weakref.finalize(self, driver.cuGraphDestroy, graph).atexit = False
        if status:
            raise failure(status, "cuStreamEndCapture")
        self.executable = call(driver.cuGraphInstantiate, graph, 0)
        weakref.finalize(self, driver.cuGraphExecDestroy, self.executable).atexit = False
        self.nodes, self.table = list(captured.values()), table


class GraphRunner:
    """Keeps a few graphs of one schedule, by their addresses. New addresses patch the least recently used one."""

    def __init__(self, device: Device, schedule: Schedule, capture_stream: Any) -> None:
        self._device, self._resident, self._capture_stream = device, schedule.resident, capture_stream
        self._nodes = [_Node(step, schedule.dimensions) for step in schedule.steps]
        self._offsets, self._arena_bytes = arena_offsets(schedule.temporaries)
        self._graphs: OrderedDict[tuple[tuple[int, ...], int], _Graph] = OrderedDict()
        self._users: dict[int, list[int]] = {}  # The nodes that use each slot.
        for position, step in enumerate(schedule.steps):
            for slot in step.slots:
                self._users.setdefault(slot, []).append(position)

    def run(self, handles: tuple[int, ...]) -> None:
        key = handles, self._arena_bytes and self._device.arena(self._arena_bytes)
        graph = self._graphs.get(key)
        if graph is None:
            graph = self._graphs[key] = self._graph_for(*key)
        else:
            self._graphs.move_to_end(key)
        (status,) = driver.cuGraphLaunch(graph.executable, DEFAULT_STREAM)
        if status:
            raise failure(status, "cuGraphLaunch")

    def _graph_for(self, handles: tuple[int, ...], arena: int) -> _Graph:
        table = (*handles, *[arena + offset for offset in self._offsets], *self._resident)
        if len(self._graphs) < MAX_GRAPHS:
            return _Graph(self._nodes, table, self._capture_stream)
        _, graph = self._graphs.popitem(last=False)  # If patching fails half way, the graph is dropped.
        moved = [slot for slot in range(len(table) - len(self._resident)) if table[slot] != graph.table[slot]]
        for position in {position for slot in moved for position in self._users.get(slot, ())}:
            self._nodes[position].patch(table, graph.executable, graph.nodes[position])
        graph.table = table
        return graph
