"""Checks `fr.nn` against PyTorch itself, where it is installed."""

import numpy as np
import pytest

import ferrule as fr
from examples.resnet import ResNet
from op_table import layers, reference, windows
from op_table.case import as_arrays

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.stem = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for stage, width in enumerate((64, 128, 256, 512), 1):
        model.add_module(f"layer{stage}", nn.Sequential(Block(max(width // 2, 64), width), Block(width, width)))
    model.pool, model.fc = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(512, 1000)
    return model.requires_grad_(False)


def test_resnet18_agrees_on_random_weights(target):
    torch.manual_seed(0)
    theirs = resnet18()
    for norm in (module for module in theirs.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1.0  # One batch then sets the statistics, which keeps every layer of order one.
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(0, 0.2)
    theirs(torch.randn(2, 3, 224, 224))
    theirs.eval()
    ours = ResNet({name: x.numpy() for name, x in theirs.state_dict().items()})
    classify = fr.compile(fr.trace(ours, fr.spec(("batch", 3, 224, 224))), target=target)
    for batch in (1, 3):
        images = torch.randn(batch, 3, 224, 224)
        np.testing.assert_allclose(np.asarray(classify(images.numpy())), theirs(images).numpy(), rtol=0, atol=1e-3)


def _batch_norm(x, mean, variance, weight=None, bias=None, training=False, **options):
    mean, variance = mean.clone(), variance.clone()
    y = F.batch_norm(x, mean, variance, weight, bias, training, **options)
    return (y, mean, variance) if training else y


ADAPTED = {"batch_norm": _batch_norm, "gru_cell": torch.gru_cell}


def from_pytorch(function):
    def tensor(x):
        if not isinstance(x, np.ndarray | np.generic):
            return x
        return torch.tensor(x.astype(np.float64 if reference.is_float(x) else np.int64))

    def call(*args, **kwargs):
        result = function(*map(tensor, args), **kwargs)
        return tuple(x.numpy() for x in result) if isinstance(result, tuple) else result.numpy()

    return call


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [*windows.cases(), *layers.cases()], ids=str)
def test_the_numpy_references_follow_pytorch(case, monkeypatch):
    sizes = next(sizes for sizes in case.sizes if 0 not in sizes.values())
    values = [reference.widen(value) for value in case.draw(sizes)]
    ours = as_arrays(case.function(reference, *values))
    for name in (*windows.REFERENCES, *layers.REFERENCES):
        if function := ADAPTED.get(name, getattr(F, name, None)):
            monkeypatch.setattr(reference.nn, name, from_pytorch(function))
    for got, want in zip(ours, as_arrays(case.function(reference, *values)), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)
