"""Writes training-reference.npz: PyTorch's losses over 50 steps, and its optimizers' results. It needs PyTorch.

Run it in the checkout as `PYTHONPATH=.:test python test/Inputs/make_training_reference.py`.
"""

import numpy as np
import torch
import torch.nn.functional as F
import training_cases as cases

import ferrule as fr
from benchmarks.torch_gpt import gpt_loss
from ferrule.runtime.tree import flatten


def losses(loss, weights, batches, max_norm=None):
    params = fr.tree_map(lambda x: torch.tensor(x, requires_grad=True), weights)
    optimizer, values = torch.optim.AdamW(flatten(params)[0], **cases.ADAMW), []
    for batch in batches:
        optimizer.zero_grad()
        (value := loss(params, *map(torch.tensor, batch))).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(flatten(params)[0], max_norm)
        optimizer.step()
        values.append(value.item())
    return np.array(values)


def gpt_results():
    model = cases.SMALL_GPT
    return {"gpt": losses(gpt_loss(model.heads), model.init(), cases.gpt_batches(), cases.MAX_NORM)}


def cnn_results():
    weights, running = cases.cnn_weights()
    running = fr.tree_map(torch.tensor, running)

    def loss(params, x, labels):
        x = F.conv2d(x, params["convolutions"][0], padding=1)
        x = F.max_pool2d(F.relu(F.batch_norm(x, *running[0], *params["norms"][0], training=True)), 2)
        x = F.conv2d(x, params["convolutions"][1], stride=2, padding=1)
        x = F.relu(F.batch_norm(x, *running[1], *params["norms"][1], training=True))
        return F.cross_entropy(F.linear(x.mean((2, 3)), *params["head"]), labels.long())

    return {"cnn": losses(loss, weights, cases.cnn_batches()), "cnn/running": torch.cat(flatten(running)[0]).numpy()}


def optimizer_results(case):
    kind, options = cases.OPTIMIZERS[case]
    param, grads = map(torch.tensor, cases.optimizer_inputs())
    optimizer = getattr(torch.optim, kind)([param], **options)
    for step, param.grad in enumerate(grads, 1):
        if step == len(grads):
            optimizer.param_groups[0]["lr"] = cases.LATER_RATE
        optimizer.step()
    slots = {name: x for name, x in optimizer.state[param].items() if name != "step" and x is not None}
    return {f"{case}/{name}": x.numpy() for name, x in {"param": param, **slots}.items()}


if __name__ == "__main__":
    results = gpt_results() | cnn_results()
    for case in cases.OPTIMIZERS:
        results |= optimizer_results(case)
    np.savez_compressed(cases.REFERENCE, **results)
