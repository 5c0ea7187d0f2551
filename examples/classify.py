"""Name what an image shows, with a ResNet that Ferrule compiles."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from hub import find_model
from PIL import Image, ImageOps
from resnet import ResNet
from safetensors import SafetensorError
from safetensors.numpy import load_file

import ferrule as fr

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
MODEL_FILES = ["config.json", "model.safetensors"]
ARCHITECTURES = ("resnet18", "resnet34")
SHOWN_CLASSES = 5


def read_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, and on white where it is transparent."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        levels = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0).clip(0)
        white = max(levels.max(), 1 if image.mode == "F" else 2**16 - 1)
        image = Image.fromarray(np.round(levels * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


class Classifier:
    def __init__(self, folder: Path, target: str | None = None) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        if (architecture := config.get("architecture")) not in ARCHITECTURES or "pretrained_cfg" not in config:
            raise ValueError(f"needs timm's {' or '.join(ARCHITECTURES)}, but the architecture is {architecture!r}")
        self.names: list[str] | None = config.get("label_names")
        settings = config["pretrained_cfg"]
        self.side, self.crop_share = settings["input_size"][-1], settings["crop_pct"]
        self.resampling = Image.Resampling[settings["interpolation"].upper()]
        mean, deviation = (np.array(settings[name], np.float32) for name in ("mean", "std"))
        model = ResNet(load_file(folder / "model.safetensors"))

        def logits(pixels: fr.Array) -> fr.Array:
            return model(fr.transpose((fr.astype(pixels, fr.float32) / 255 - mean) / deviation, (2, 0, 1))[None])[0]

        self.executable = fr.compile(fr.trace(logits, fr.spec((self.side, self.side, 3), fr.uint8)), target=target)

    def __call__(self, image: Image.Image) -> np.ndarray:
        """A logit for each class, of an RGB image of any size."""
        return np.asarray(self.executable(np.array(self._centre(image))))

    def _centre(self, image: Image.Image) -> Image.Image:
        """The square that the model was evaluated on."""
        shorter = int(self.side / self.crop_share)
        width, height = (length * shorter // min(image.size) for length in image.size)
        left, top = (round((length - self.side) / 2) for length in (width, height))
        return image.resize((width, height), self.resampling).crop((left, top, left + self.side, top + self.side))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a timm ResNet-18 or -34: a Hub name or a folder")
    parser.add_argument("--target", help="cuda, wgpu or cpu (default: the first with a device)")
    options = parser.parse_args()
    try:
        image = read_image(options.image)
        classifier = Classifier(find_model(options.model, MODEL_FILES), options.target)
        logits = classifier(image)
    except (fr.Error, OSError, ValueError, SafetensorError, Image.DecompressionBombError) as fault:
        sys.exit(f"{parser.prog}: error: {fault}")

    odds = np.exp(logits - logits.max())
    executable = classifier.executable
    print(f"{options.model} on {executable.program.target}, in {len(executable.launches)} launches")
    for index in np.argsort(-logits, kind="stable")[:SHOWN_CLASSES]:
        name = f"  {classifier.names[index]}" if classifier.names else ""
        print(f"{odds[index] / odds.sum():7.2%}  class {index}{name}")


if __name__ == "__main__":
    main()
