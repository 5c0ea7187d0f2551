"""Comparisons with PyTorch itself, where it is installed."""

import numpy as np
import pytest

import ferrule as fr
from examples.bert import TOKEN_SPECS, Bert

torch = pytest.importorskip("torch")


def test_encoder_agrees_with_transformers_on_random_weights(target):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=1000, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    theirs = transformers.BertModel(config, add_pooling_layer=False).eval().requires_grad_(False)
    for parameter in theirs.parameters():  # Biases start at zero and norms at one, which would hide a mix-up.
        parameter += 0.04 * torch.randn_like(parameter)
    ours = Bert.from_checkpoint(config.to_dict(), {name: x.numpy() for name, x in theirs.state_dict().items()})
    encode = fr.compile(fr.trace(ours.encode, *TOKEN_SPECS), target=target)

    for lengths in ([128], [5, 37, 20], [150, 3]):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        ids, segments = (torch.randint(limit, mask.shape, dtype=torch.int32) for limit in (1000, 2))
        want = theirs(input_ids=ids, token_type_ids=segments, attention_mask=mask.long()).last_hidden_state
        got = encode(ids.numpy(), segments.numpy(), mask.numpy())
        np.testing.assert_allclose(np.asarray(got), want.numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("draw", [torch.randn, torch.rand], ids=["normal", "positive"])
@pytest.mark.parametrize("sizes", [(191, 200, 600), (300, 520, 700), (2048, 4096, 2048)], ids=str)
def test_float32_product_is_within_twice_the_error_of_cublas(sizes, draw, target):
    if not (target.startswith("cuda") and torch.cuda.is_available()):
        pytest.skip("only cuda is held to cuBLAS")
    assert torch.get_float32_matmul_precision() == "highest"
    torch.manual_seed(0)
    a, b = draw(sizes[:2], device="cuda"), draw(sizes[1:], device="cuda")
    want = a.double() @ b.double()
    got = torch.from_dlpack(fr.jit(fr.matmul, target=target)(a, b))
    assert (got - want).norm() <= 2 * (a @ b - want).norm()
