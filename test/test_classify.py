"""The example's classifier, with the real weights, against logits that `timm` made."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("PIL")

import classify
from PIL import ExifTags, Image

with np.load(Path(__file__).parent / "Inputs" / "resnet-reference.npz") as reference:
    PIXELS, LOGITS = reference["pixels"], reference["logits"]


@pytest.fixture(scope="module")
def example():
    return classify


def test_logits_agree_with_timm(model_folder, target):
    logits = classify.Classifier(model_folder, target)(Image.fromarray(PIXELS))
    np.testing.assert_allclose(logits, LOGITS, rtol=0, atol=1e-3)


def test_prints_the_likeliest_classes(model_folder, tmp_path, run_example):
    Image.fromarray(PIXELS).save(tmp_path / "picture.png")
    done = run_example("--model", model_folder, tmp_path / "picture.png")
    assert done.returncode == 0, done.stderr
    assert [int(line.split()[2]) for line in done.stdout.splitlines()[1:]] == np.argsort(-LOGITS)[:5].tolist()


def test_turns_a_photograph_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "sideways.png", exif=exif)
    np.testing.assert_array_equal(classify.read_image(tmp_path / "sideways.png"), PIXELS)


@pytest.mark.parametrize(
    ("mode", "stored", "shown"),
    [
        ("1", 1, (255, 255, 255)),
        ("L", 70, (70, 70, 70)),
        ("P", (10, 20, 30), (10, 20, 30)),
        ("RGBA", (255, 0, 0, 0), (255, 255, 255)),
        ("LA", (0, 51), (204, 204, 204)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("I;16", 70 * 257, (70, 70, 70)),
        ("F", 0.2, (51, 51, 51)),
    ],
)
def test_reads_every_colour_mode(mode, stored, shown, tmp_path):
    Image.new(mode, (3, 2), stored).save(tmp_path / "flat.tiff")
    assert classify.read_image(tmp_path / "flat.tiff").getcolors() == [(6, shown)]


def test_refuses_a_file_that_is_no_image(tmp_path, run_example):
    (path := tmp_path / "notes.png").write_text("not a picture")
    done = run_example(path)
    assert (done.returncode, done.stderr) == (1, f"classify.py: error: cannot identify image file '{path}'\n")


def test_refuses_another_architecture(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet50", "pretrained_cfg": {}}')
    with pytest.raises(ValueError, match="the architecture is 'resnet50'"):
        classify.Classifier(tmp_path)
