"""A ResNet of basic blocks (ResNet-18 and -34), read from a checkpoint with timm's or torchvision's names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ferrule as fr


@dataclass(frozen=True)
class ResNet:
    weights: Mapping[str, np.ndarray]

    def __call__(self, images: Any) -> Any:
        """The logits of normalised images, `[batch, 3, height, width]`."""
        x = fr.nn.relu(self._convolve(images, "conv1", "bn1", stride=2))
        x = fr.nn.max_pool2d(x, 3, stride=2, padding=1)
        for stage in range(1, 5):
            blocks = {name.split(".")[1] for name in self.weights if name.startswith(f"layer{stage}.")}
            for block in range(len(blocks)):
                x = self._block(x, f"layer{stage}.{block}", stride=2 if stage > 1 and block == 0 else 1)
        features = fr.nn.adaptive_avg_pool2d(x, 1)[:, :, 0, 0]
        return fr.nn.linear(features, self._weight("fc.weight"), self._weight("fc.bias"))

    def _block(self, x: Any, name: str, stride: int) -> Any:
        y = fr.nn.relu(self._convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        shortcut = x if stride == 1 else self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return fr.nn.relu(self._convolve(y, f"{name}.conv2", f"{name}.bn2", stride=1) + shortcut)

    def _convolve(self, x: Any, convolution: str, norm: str, stride: int) -> Any:
        filters = self._weight(f"{convolution}.weight")
        statistics = [self._weight(f"{norm}.{part}") for part in ("running_mean", "running_var", "weight", "bias")]
        return fr.nn.batch_norm(fr.nn.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2), *statistics)

    def _weight(self, name: str) -> np.ndarray:
        if name not in self.weights:
            raise ValueError(f"the checkpoint lacks {name}")
        return self.weights[name]
