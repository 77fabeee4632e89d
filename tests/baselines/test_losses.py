import pytest
import textbook
import torch
from torch.nn import functional as F

from isrbench.baselines.losses import cross_entropy as module
from isrbench.baselines.losses.cross_entropy import compute_cross_entropy, compute_distillation
from isrbench.baselines.losses.infonce import compute_infonce, compute_score_cosines
from isrbench.baselines.ops import matmul

ITEMS, OLD_ITEMS = 50, 37


def make_inputs(cases=9, scale=1.0, offset=0.0):
    generator = torch.Generator().manual_seed(0)
    h, table, g, old = (
        torch.randn(rows, 6, generator=generator, dtype=torch.float64)
        for rows in (cases, ITEMS, cases, ITEMS)
    )
    h[:, 0], g[:, 0], table[:, 0], old[:, 0] = 1, 1, offset, offset  # shifts every score
    return h * scale, table, g * scale, old, torch.randint(ITEMS, (cases,), generator=generator)


def make_weights(states):
    return states.new_full((len(states),), 1 / len(states))


LOSSES = {
    "hard": (
        lambda h, e, g, t, y, dtype: compute_cross_entropy(h, e, y, make_weights(h), dtype),
        lambda h, e, g, t, y: F.cross_entropy(h @ e.T, y),
    ),
    "soft, over the old items": (
        lambda h, e, g, t, y, dtype: compute_distillation(
            h, e, g, t[:OLD_ITEMS], make_weights(h), dtype
        ),
        lambda h, e, g, t, y: F.cross_entropy(
            h @ e[:OLD_ITEMS].T, (g @ t[:OLD_ITEMS].T).softmax(1)
        ),
    ),
    "infonce": (
        lambda h, e, g, t, y, dtype: compute_infonce(
            compute_score_cosines(h, e, g, t, dtype), make_weights(h), 4, 0.07
        ),
        lambda h, e, g, t, y: textbook.compute_infonce(h @ e.T, g @ t.T, 4, 0.07),
    ),
}


def compute_loss_and_gradients(loss, inputs, *dtype, device="cpu"):
    inputs = [tensor.to(device) for tensor in inputs]
    wide = torch.promote_types(dtype[0], torch.float32) if dtype else torch.float64
    h, table, g, old = (tensor.to(wide).clone() for tensor in inputs[:4])
    value = loss(h.requires_grad_(), table.requires_grad_(), g, old, inputs[4], *dtype)
    (3 * value).backward()
    return [each.double().cpu() for each in (value.detach(), h.grad, table.grad)]


@pytest.fixture(autouse=True)
def several_tiles(monkeypatch, device):
    monkeypatch.setattr(matmul, "_GPU_TILE_ROWS", 16)
    monkeypatch.setattr(matmul, "_CPU_TILE_ROWS", 16)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("cached_bytes", [0, 2500, 2**30])
@pytest.mark.parametrize(
    "shape", [{}, {"cases": 1}, {"cases": 3}, {"scale": 300}, {"offset": 900}, {"offset": -900}]
)
def test_loss_and_gradients_equal_autograds(name, cached_bytes, shape, device, monkeypatch):
    monkeypatch.setattr(module, "_CACHED_BYTES", cached_bytes)
    fast, plain = LOSSES[name]
    inputs = make_inputs(**shape)
    torch.testing.assert_close(
        compute_loss_and_gradients(fast, inputs, torch.float64, device=device),
        compute_loss_and_gradients(plain, inputs),
        rtol=1e-8,
        atol=1e-8,
    )


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_narrower_products_stay_close(name, dtype, tolerance, device):
    fast, plain = LOSSES[name]
    for actual, exact in zip(
        compute_loss_and_gradients(fast, make_inputs(), dtype, device=device),
        compute_loss_and_gradients(plain, make_inputs()),
        strict=True,
    ):
        assert (actual - exact).norm() <= tolerance * exact.norm()


@pytest.mark.parametrize("rows", [1, 16, 17, 1001])
def test_a_product_taken_in_blocks_is_the_whole_one(rows, monkeypatch):
    monkeypatch.setattr(matmul, "_PREFER_ONEDNN", False)
    monkeypatch.setattr(matmul, "_MKL_ROWS_PER_THREAD", 8)
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randint(9, shape, generator=generator) for shape in [(rows, 5), (5, 3)])
    assert torch.equal(
        matmul.multiply_matrices(left.float(), right.float()), (left @ right).float()
    )


@pytest.mark.parametrize("name", ["hard", "soft, over the old items"])
@pytest.mark.parametrize("offset", [-200, -80, -25, 50, 87, 200])
def test_float32_scores_may_lie_outside_the_range_of_exp(name, offset, device):
    fast, plain = LOSSES[name]
    inputs = make_inputs(offset=offset)
    torch.testing.assert_close(
        compute_loss_and_gradients(fast, inputs, torch.float32, device=device),
        compute_loss_and_gradients(plain, inputs),
        rtol=1e-3,
        atol=1e-3,
    )
