"""The weights, batches and options that the training tests share with the script that makes their reference."""

from pathlib import Path

import numpy as np

from examples.gpt import GPT

REFERENCE = Path(__file__).parent / "Inputs" / "training-reference.npz"
STEPS = 50
ADAMW = dict(lr=2e-3, betas=(0.9, 0.99), weight_decay=0.1)
MAX_NORM = 1.0
SMALL_GPT = GPT(vocabulary=50, context=24, depth=2, width=32, heads=2)
CLASSES = 4

OPTIMIZERS = {
    "sgd": ("SGD", dict(lr=0.1)),
    "sgd-decay": ("SGD", dict(lr=0.1, weight_decay=0.3)),
    "sgd-momentum": ("SGD", dict(lr=0.1, momentum=0.9)),
    "sgd-dampening": ("SGD", dict(lr=0.1, momentum=0.8, dampening=0.4)),
    "sgd-nesterov": ("SGD", dict(lr=0.1, momentum=0.9, nesterov=True)),
    "sgd-maximize": ("SGD", dict(lr=0.1, momentum=0.5, weight_decay=0.3, maximize=True)),
    "adam": ("Adam", {}),
    "adam-betas-eps": ("Adam", dict(lr=0.1, betas=(0.3, 0.8), eps=0.1)),
    "adam-zero-betas": ("Adam", dict(lr=0.1, betas=(0.0, 0.0))),
    "adam-decay": ("Adam", dict(lr=0.1, weight_decay=0.3)),
    "adam-decoupled": ("Adam", dict(lr=0.1, weight_decay=0.3, decoupled_weight_decay=True)),
    "adam-amsgrad": ("Adam", dict(lr=0.1, betas=(0.9, 0.5), amsgrad=True)),
    "adam-maximize": ("Adam", dict(lr=0.1, weight_decay=0.3, maximize=True)),
    "adamw": ("AdamW", dict(lr=0.5)),
    "adamw-all": ("AdamW", dict(lr=0.1, betas=(0.8, 0.6), eps=1e-3, weight_decay=0.3, amsgrad=True, maximize=True)),
}
LATER_RATE = 0.03  # Replaces the optimizer's own for the last step.


def optimizer_inputs():
    """A parameter, and its gradient at each of six steps."""
    values = np.random.default_rng(0).standard_normal((7, 37))
    return values[0], values[1:]


def gpt_batches():
    """Sequences that count upwards in strides of their own, which takes attention to learn."""
    rng = np.random.default_rng(1)
    for _ in range(STEPS):
        starts, strides = rng.integers(50, size=(4, 1)), rng.integers(1, 4, (4, 1))
        tokens = ((starts + strides * np.arange(SMALL_GPT.context + 1)) % SMALL_GPT.vocabulary).astype(np.int32)
        yield tokens[:, :-1], tokens[:, 1:]


def cnn_weights():
    """The parameters and the running statistics of two convolutions with batch norm, and a linear layer."""
    rng = np.random.default_rng(2)

    def normal(*shape):
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def pair(channels, *values):
        return tuple(np.full(channels, value, np.float32) for value in values)

    params = {
        "convolutions": [normal(8, 3, 3, 3), normal(12, 8, 3, 3)],
        "norms": [pair(8, 1, 0), pair(12, 1, 0)],
        "head": (normal(CLASSES, 12), np.zeros(CLASSES, np.float32)),
    }
    return params, [pair(8, 0, 1), pair(12, 0, 1)]


def cnn_batches():
    """Noisy copies of one picture for each class."""
    rng = np.random.default_rng(3)
    pictures = rng.standard_normal((CLASSES, 3, 12, 12)) + 2 * rng.standard_normal((CLASSES, 3, 1, 1))
    for _ in range(STEPS):
        labels = rng.integers(CLASSES, size=8).astype(np.int32)
        yield (pictures[labels] + rng.standard_normal((8, 3, 12, 12))).astype(np.float32), labels
