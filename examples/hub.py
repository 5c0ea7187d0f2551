"""Finds a pretrained model's files."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import snapshot_download


def find_model(name: str, files: list[str]) -> Path:
    """The folder of a model, given as a folder or as a name on the Hugging Face Hub."""
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise FileNotFoundError(f"{name} lacks {', '.join(missing)}")
    return folder
