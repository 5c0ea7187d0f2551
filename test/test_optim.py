"""The optimizers against stored float64 results of PyTorch's, and the functions of whole trees."""

import numpy as np
import pytest
import training_cases as cases

import ferrule as fr

with np.load(cases.REFERENCE) as stored:
    REFERENCE = dict(stored)


def on(target, tree, dtype=np.float32):
    return fr.tree_map(lambda x: fr.asarray(np.asarray(x).astype(dtype), target=target), tree)


@pytest.mark.parametrize(
    ("case", "dtype"), [*((case, "float32") for case in cases.OPTIMIZERS), ("adamw-all", "float64")]
)
def test_agrees_with_pytorch(case, dtype, target):
    kind, options = cases.OPTIMIZERS[case]
    optimizer = getattr(fr.optim, kind)(**options)
    param, grads = cases.optimizer_inputs()
    state = optimizer.init(param := on(target, param, dtype))
    for step, grad in enumerate(grads, 1):
        param, state = optimizer.update(param, grad.astype(dtype), state, cases.LATER_RATE if step == 6 else None)
    assert int(state.pop("step")) == 6
    want = {name.partition("/")[2]: x for name, x in REFERENCE.items() if name.startswith(f"{case}/")}
    assert want.keys() == {"param", *state}
    tolerance = 1e-5 if dtype == "float32" else 1e-10
    for name, got in {"param": param, **state}.items():
        assert got.dtype == dtype
        np.testing.assert_allclose(got, want[name], rtol=tolerance, atol=tolerance, err_msg=name)


def test_narrow_parameters_are_rounded_once_and_each_array_keeps_its_type(target):
    optimizer = fr.optim.AdamW(lr=0.1)
    param, grads = cases.optimizer_inputs()
    param, grad = on(target, (param, grads[0]), fr.bfloat16)
    assert optimizer.init(param)["exp_avg"].dtype == fr.bfloat16
    wide_state = optimizer.init(on(target, param))
    got, state = optimizer.update(param, grad, wide_state)
    want, wanted_state = optimizer.update(*on(target, (param, grad)), wide_state)
    np.testing.assert_array_equal(np.asarray(got), np.asarray(want).astype(fr.bfloat16), strict=True)
    np.testing.assert_array_equal(np.asarray(state["exp_avg"]), np.asarray(wanted_state["exp_avg"]), strict=True)


def test_a_state_can_be_made_in_a_trace_with_named_sizes(target):
    def first_step(param):
        optimizer = fr.optim.Adam(lr=0.5)
        return optimizer.update({"w": [param]}, {"w": [param]}, optimizer.init({"w": [param]}))[0]["w"][0]

    step = fr.jit(first_step, specs=fr.spec(("n",), fr.float32), target=target)
    np.testing.assert_allclose(step(np.float32([2, -3, 0])), [1.5, -2.5, 0], rtol=1e-6)


def test_adamw_on_one_tensor_is_one_launch_in_place():
    x, optimizer = fr.spec((1024, 1024), fr.float32), fr.optim.AdamW()
    state = {"step": fr.spec((), fr.int32), "exp_avg": x, "exp_avg_sq": x}
    module = fr.trace(fr.jit(optimizer.update, donate=("params", "state")), x, x, state, 0.1)
    (entry,) = fr.compile(module, "wgpu").program.entries
    assert (len(entry.launches), entry.temporaries) == (1, ())
    assert {(0, 0), (3, 2), (4, 3)} <= {(each.input, each.output) for each in entry.donations}


def test_the_norm_and_clipping_of_a_tree(target):
    tree = {"a": on(target, [np.float32([3, 0])]), "b": on(target, np.float32([[4], [12]]), fr.bfloat16), "c": None}
    norm = fr.optim.global_norm(tree)
    assert (norm.dtype, float(norm)) == (np.float32, pytest.approx(13, rel=1e-6))
    for max_norm, factor in ((6.5, 0.5), (20.0, 1)):
        clipped = fr.optim.clip_by_global_norm(tree, max_norm)
        np.testing.assert_allclose(clipped["a"][0], [3 * factor, 0], rtol=1e-6)
        assert (clipped["b"].dtype, clipped["b"].tolist()) == (fr.bfloat16, [[4 * factor], [12 * factor]])
    assert fr.optim.clip_by_global_norm(fr.zeros(2, target=target), 1.0).tolist() == [0, 0]
    assert fr.jit(lambda: (fr.optim.global_norm([]), fr.optim.all_finite([])), target=target)() == (0, True)


@pytest.mark.parametrize("value", [3e38, np.inf, -np.inf, np.nan])
def test_all_finite(value, target):
    tree = [on(target, np.ones(3)), {"x": on(target, np.array([[1, value]]))}, fr.arange(3, target=target)]
    assert bool(fr.optim.all_finite(tree)) == np.isfinite(value)


X, OTHER = np.zeros(3, np.float32), np.zeros(1, np.float32)
STATE = {"step": np.int32(0), "exp_avg": {"w": X}, "exp_avg_sq": {"w": X}}


def update(params=X, grads=X, state=STATE, lr=None):
    return fr.optim.Adam().update({"w": params}, {"w": grads}, state, lr)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.optim.SGD(lr=-1), r"SGD: `lr` must lie in \[0, inf\), not -1"),
        (lambda: fr.optim.SGD(nesterov=True), "`nesterov` needs a momentum"),
        (lambda: fr.optim.AdamW({"w": X}), "AdamW: `lr` must be a number, not dict"),
        (lambda: fr.optim.Adam(betas=(0.9, 1)), r"`betas\[1\]` must lie in \[0, 1\), not 1"),
        (lambda: fr.optim.Adam(betas=0.9), "`betas` must be two numbers"),
        (lambda: update(grads=OTHER), r"Adam.update: grads\['w'\] is float32\[1\], but its parameter is float32\[3\]"),
        (lambda: update(grads=None), r"grads\['w'\] must be an array, not NoneType"),
        (lambda: update(params=np.zeros(3, np.int32)), r"params\['w'\] must be floating"),
        (lambda: update(state={"step": 0}), "state must be a dict with keys"),
        (lambda: update(lr=X), "`lr` must be a scalar"),
        (lambda: fr.optim.clip_by_global_norm(X, -1), "`max_norm` must be at least 0"),
    ],
)
def test_errors_name_the_fault_and_the_line(call, message):
    with pytest.raises(fr.Error, match=rf"test_optim.py:\d+:\d+: .*{message}"):
        call()
