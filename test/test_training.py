"""Whole training runs, against the losses that PyTorch gives from the same weights and batches."""

import numpy as np
import training_cases as cases

import ferrule as fr
from ferrule.runtime.tree import flatten

with np.load(cases.REFERENCE) as stored:
    REFERENCE = dict(stored)
ADAMW = fr.optim.AdamW(**cases.ADAMW)


def assert_follows(losses, name):
    assert REFERENCE[name][-5:].mean() < 0.8 * REFERENCE[name][:5].mean()  # Or following it would show little.
    np.testing.assert_allclose(losses, REFERENCE[name], rtol=0, atol=1e-3)


def test_a_gpt_follows_pytorch(target):
    step = cases.SMALL_GPT.training_step(ADAMW, cases.MAX_NORM, target)
    params = fr.tree_map(lambda x: fr.asarray(x, target=target), cases.SMALL_GPT.init())
    state, losses = ADAMW.init(params), []
    for batch in cases.gpt_batches():
        params, state, loss = step(params, state, *batch)
        losses.append(float(loss))
    assert_follows(losses, "gpt")

    (entry,) = fr.compile(fr.trace(step, params, state, *batch), target).program.entries
    in_place = [entry.inputs[each.input] for each in entry.donations if each.output is not None]
    assert sum(spec.dtype == "float32" for spec in in_place) == 3 * len(flatten(params)[0])


def cnn_loss(params, running, x, labels):
    x = fr.nn.conv2d(x, params["convolutions"][0], padding=1)
    x, *first = fr.nn.batch_norm(x, *running[0], *params["norms"][0], training=True)
    x = fr.nn.conv2d(fr.nn.max_pool2d(fr.nn.relu(x), 2), params["convolutions"][1], stride=2, padding=1)
    x, *second = fr.nn.batch_norm(x, *running[1], *params["norms"][1], training=True)
    logits = fr.nn.linear(fr.nn.relu(x).mean((2, 3)), *params["head"])
    return fr.nn.cross_entropy(logits, labels), [tuple(first), tuple(second)]


def test_a_cnn_with_batch_norm_follows_pytorch(target):
    @fr.jit(donate=("params", "running", "state"), target=target)
    def step(params, running, state, x, labels):
        (loss, running), grads = fr.value_and_grad(cnn_loss, has_aux=True)(params, running, x, labels)
        return *ADAMW.update(params, grads, state), running, loss

    params, running = fr.tree_map(lambda x: fr.asarray(x, target=target), cases.cnn_weights())
    state, losses = ADAMW.init(params), []
    for batch in cases.cnn_batches():
        params, state, running, loss = step(params, running, state, *batch)
        losses.append(float(loss))
    assert_follows(losses, "cnn")
    np.testing.assert_allclose(np.concatenate(flatten(running)[0]), REFERENCE["cnn/running"], rtol=0, atol=1e-3)
