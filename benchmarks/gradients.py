"""Turns a computation into that of its value and all its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

import ferrule as fr
from benchmarks.row import Function, Work
from ferrule.runtime.tree import flatten, unflatten


def backpropagate(function: Function, tree: Any, cotangent: torch.Tensor | None = None) -> tuple[torch.Tensor, Any]:
    """`function(tree)` and its gradient, in PyTorch.

    Each call makes its own leaves, so autograd holds nothing from another stream while a CUDA graph is captured.
    """
    tensors, structure = flatten(tree)
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    value = function(unflatten(structure, leaves))
    return value.detach(), unflatten(structure, torch.autograd.grad(value, leaves, cotangent))


def differentiated(work: Work) -> Work:
    """The work's one result, and its gradient for each floating input and weight. All of those become inputs.

    The first input is a random cotangent, or None for a scalar result, which is taken for a loss.
    """
    arguments = [*work.inputs, *work.weights]
    tensors, structure = flatten(arguments)
    floating = [position for position, tensor in enumerate(tensors) if tensor.is_floating_point()]
    value = work.pytorch(*arguments)

    def of_floats(function: Function, given: Sequence[Any]) -> tuple[Callable[[list[Any]], Any], list[Any]]:
        leaves = dict(enumerate(flatten(given)[0]))

        def restricted(floats: list[Any]) -> Any:
            return function(*unflatten(structure, (leaves | dict(zip(floating, floats, strict=True))).values()))

        return restricted, [leaves[position] for position in floating]

    def in_ferrule(cotangent: Any, *given: Any) -> Any:
        function, floats = of_floats(work.ferrule, given)
        if cotangent is None:
            return fr.value_and_grad(function)(floats)
        result, pull_back = fr.vjp(function, floats)
        return result, pull_back(cotangent)[0]

    def in_torch(function: Function) -> Function:
        return lambda cotangent, *given: backpropagate(*of_floats(function, given), cotangent)

    return replace(
        work,
        ferrule=in_ferrule,
        pytorch=in_torch(work.pytorch),
        inputs=[torch.randn(value.shape, dtype=value.dtype) if value.ndim else None, *arguments],
        weights=(),
        libraries={name: in_torch(function) for name, function in work.libraries.items()},
        unordered={name: in_torch(function) for name, function in work.unordered.items()},
        reference=work.reference and in_torch(work.reference),
        compiled=in_torch(work.compiled or torch.compile(work.pytorch, dynamic=False, fullgraph=True)),
        is_product=False,
        is_norm_wise=True,  # Each gradient sums its own number of terms.
    )
