"""The value and all the gradients of some of the other families, beside `torch.autograd`."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.gradients import differentiated
from benchmarks.sweep import dense, everyday, nn, order, shapes
from benchmarks.sweep.family import Family

_NAMES = {
    dense: ("matmul_f32", "matmul_bf16", "attention_f32", "attention_bf16"),
    everyday: ("softmax", "layer_norm", "embedding"),
    nn: (
        *("convolution", "depthwise_convolution", "transposed_convolution", "max_pool", "average_pool"),
        *("batch_norm", "activation", "cross_entropy", "swiglu", "gru_cell", "rope"),
    ),
    order: ("cumsum", "logcumsumexp", "sort", "top_k"),
    shapes: ("concatenate", "take_along_axis"),
}


def _with_gradients(family: Family) -> Family:
    return replace(family, name=f"{family.name}_grad", make=lambda **sizes: differentiated(family.make(**sizes)))


FAMILIES = [
    _with_gradients({family.name: family for family in module.FAMILIES}[name])
    for module, names in _NAMES.items()
    for name in names
]
