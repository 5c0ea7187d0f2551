"""Writes resnet-reference.npz: a drawn picture, and the logits that `timm` gives it. It needs PyTorch."""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MODEL = "hf-hub:timm/resnet18.a1_in1k"


def picture():
    """Rings, stripes and a chequer, one to a colour, in a frame that has to be both resized and cropped."""
    y, x = np.mgrid[:150, :203]
    colours = np.hypot(x - 80, y - 60) // 9 % 2, (x + 2 * y) % 64 / 63, (x // 25 + y // 25) % 2
    return (np.stack(colours, -1) * 255).astype(np.uint8)


if __name__ == "__main__":
    model, pixels = timm.create_model(MODEL, pretrained=True).eval(), picture()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        (logits,) = model(transform(Image.fromarray(pixels))[None])
    np.savez_compressed(Path(__file__).with_name("resnet-reference.npz"), pixels=pixels, logits=logits)
