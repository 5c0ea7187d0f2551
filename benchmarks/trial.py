"""One row at one shape: compile both sides, check them against float64, and time them."""

from __future__ import annotations

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

import ferrule as fr
from benchmarks.row import Row
from benchmarks.timing import as_cuda_graph, median_microseconds

PEERS = ("eager", "library", "compile")


@dataclass(frozen=True)
class Settings:
    target: str
    peers: Sequence[str] = PEERS
    seed: int = 0
    seconds: float = 0.5  # Roughly the device time to spend on timing.


@dataclass
class Result:
    row: str
    sizes: Mapping[str, int]
    goal: float
    device: str | None = None
    launches: int | None = None
    microseconds: dict[str, float] = field(default_factory=dict)  # Of "ferrule" and each peer.
    errors: dict[str, float] = field(default_factory=dict)  # Norm-wise, against float64.
    peer: str | None = None  # The fastest.
    ratio: float | None = None  # None unless the result was right.
    failure: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deviation:
    norm_wise: float
    worst: float  # The largest |got - want| / (sqrt(terms) + |want|).

    @staticmethod
    def of(got: torch.Tensor, want: torch.Tensor, terms: int) -> Deviation:
        if got.shape != want.shape:
            raise ValueError(f"the result has shape {list(got.shape)}, not {list(want.shape)}")
        want = want.double()
        difference = (got.double() - want).abs_()
        return Deviation(
            float(difference.norm() / want.norm()), float(difference.div_(want.abs().add_(math.sqrt(terms))).max())
        )


def first_line(fault: BaseException) -> str:
    return f"{type(fault).__name__}: {str(fault).strip()}".partition("\n")[0]


class Trial:
    """Making one compiles, which may overlap with other trials. `measure` needs the device to itself."""

    def __init__(self, row: Row, sizes: Mapping[str, int], settings: Settings) -> None:
        self.settings, self.result = settings, Result(row.name, sizes, row.goal)
        self.is_capturable = row.is_capturable
        self.device = settings.target.partition(":")[0]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(settings.seed)
        with torch.device(self.device):
            self.work = work = row.make(row.dtype, **sizes, **row.fixed)

        inputs, weights = fr.tree_map(partial(fr.asarray, target=settings.target), (work.inputs, work.weights))

        def build(specs: Sequence[Any]) -> fr.Executable:
            return fr.compile(fr.trace(lambda *xs: work.ferrule(*xs, *weights), *specs), target=settings.target)

        named = [fr.spec(shape, x.dtype) for shape, x in zip(work.named_shapes or (), inputs, strict=False)]
        executable = build(named or inputs)
        self.fixed_build = {"fixed": partial(build(inputs), *inputs)} if named else {}
        self.call_ferrule = partial(executable, *inputs)
        self.result.launches = len(executable.launches)

        candidates: dict[str, Any] = {"eager": work.pytorch} if "eager" in settings.peers else {}
        if "library" in settings.peers:
            candidates |= work.libraries
        if "compile" in settings.peers:
            candidates["compile"] = torch.compile(work.pytorch, dynamic=False, fullgraph=True)
        if named:
            candidates = {}
        self.peers = {name: partial(function, *work.inputs, *work.weights) for name, function in candidates.items()}
        for name, call in list(self.peers.items()):
            try:
                call()
            except Exception as fault:
                self.result.notes.append(f"the peer '{name}' did not run: {first_line(fault)}")
                del self.peers[name]

    def measure(self) -> Result:
        result, on_cuda = self.result, self.device == "cuda"
        result.device = torch.cuda.get_device_name() if on_cuda else f"{platform.machine()} CPU"
        result.failure = self.check()
        calls = {
            name: as_cuda_graph(call) if on_cuda and self.is_capturable else call for name, call in self.peers.items()
        }
        calls |= self.fixed_build
        times = median_microseconds({"ferrule": self.call_ferrule, **calls}, self.device, self.settings.seconds)
        result.microseconds, result.peer = times, min(calls, key=times.__getitem__, default=None)
        if result.peer and not result.failure:
            result.ratio = times[result.peer] / times["ferrule"]
        return result

    def check(self) -> str | None:
        """Record every side's error, and say what is wrong with Ferrule's, if anything."""
        work = self.work
        arguments = [*work.inputs, *work.weights]
        widened = fr.tree_map(lambda x: x.double() if x.is_floating_point() else x, arguments)
        want = (work.reference or work.pytorch)(*widened)
        got, expected_dtype = torch.from_dlpack(self.call_ferrule()), (eager := work.pytorch(*arguments)).dtype
        ours, theirs = Deviation.of(got, want, work.terms), Deviation.of(eager, want, work.terms)
        peers = {name: Deviation.of(call(), want, work.terms).norm_wise for name, call in self.peers.items()}
        self.result.errors = {"ferrule": ours.norm_wise, "eager": theirs.norm_wise, **peers}

        if got.dtype != expected_dtype and (got.dtype, expected_dtype) != (torch.int32, torch.int64):  # Indices.
            return f"the result is {got.dtype}, not {expected_dtype}"
        is_narrow = got.dtype in (torch.bfloat16, torch.float16)
        limit = 2 * theirs.worst if is_narrow else work.tolerance
        if not ours.worst <= limit:
            return f"wrong result: the worst error is {ours.worst:.2g}, above {limit:.2g}"
        if (is_narrow or (work.is_product and self.device == "cuda")) and ours.norm_wise > 2 * theirs.norm_wise:
            return f"wrong result: the error is {ours.norm_wise:.2g}, above twice PyTorch's {theirs.norm_wise:.2g}"
        return None
