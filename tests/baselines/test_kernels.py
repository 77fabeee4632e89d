"""Each Triton kernel against its PyTorch definition: on a GPU, or else in Triton's interpreter."""

import os

import numpy as np
import pytest
import torch

from isrbench.baselines import hardware
from isrbench.baselines.backbones.dropout import compute_dropout_mask
from isrbench.baselines.losses.cross_entropy import compute_column_maxima, exponentiate_scores
from isrbench.baselines.ops.masking import FisherMask, apply_fisher_mask
from isrbench.baselines.ops.matmul import add_product, to_operand
from isrbench.baselines.ops.rows import add_rows
from isrbench.baselines.training.adam import apply_adam

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")
pytestmark = pytest.mark.gpu if DEVICE == "cuda" else []
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="the interpreter has no bfloat16")
DTYPES = [torch.float32, pytest.param(torch.bfloat16, marks=needs_gpu)]


@pytest.fixture(autouse=True)
def seeded_accelerator(monkeypatch):
    monkeypatch.setattr(hardware, "ACCELERATOR_TYPES", {"cpu", "cuda"})
    torch.manual_seed(0)


def assert_same_effects(operation, *arguments, tolerance=1e-5):
    """The kernel's result and arguments equal those of the definition in float64."""
    from isrbench.baselines.ops import kernels

    def convert_arguments(convert):
        return [convert(each) if isinstance(each, torch.Tensor) else each for each in arguments]

    def to_double(tensor):
        return (
            tensor.double().cpu() if tensor.is_floating_point() and tensor.dim() else tensor.cpu()
        )

    actual = convert_arguments(lambda tensor: tensor.to(DEVICE, copy=True))
    expected = convert_arguments(lambda tensor: to_double(tensor).clone())
    actual.append(getattr(kernels, operation.__name__)(*actual))
    expected.append(operation.__wrapped__(*expected))
    for first, second in zip(actual, expected, strict=True):
        if isinstance(first, torch.Tensor) and first.is_floating_point():
            pair = to_double(first), to_double(second)
            torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (70, 150), (130, 32)])
def test_to_operand(shape, dtype):
    assert_same_effects(to_operand, torch.randn(shape), dtype)
    assert_same_effects(to_operand, torch.randn(shape).T, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 2), (301, 256, 150), (129, 70, 33)])
def test_add_product(rows, depth, width, dtype):
    left, right = torch.randn(rows, depth).to(dtype), torch.randn(depth, width + -width % 16)
    assert_same_effects(
        add_product, left, right.to(dtype), torch.randn(rows, width), tolerance=1e-4
    )


@pytest.mark.parametrize(("count", "row_count", "width"), [(1, 1, 1), (90, 7, 300), (40, 99, 150)])
def test_add_rows(count, row_count, width):
    indices = torch.randint(row_count, (count,))
    assert_same_effects(add_rows, torch.randn(row_count, width), indices, torch.randn(count, width))


@pytest.mark.skipif(DEVICE == "cpu", reason="too slow in the interpreter")
def test_add_rows_with_distant_duplicates():
    indices = torch.randint(3000, (9000,)) * (torch.rand(9000) < 0.7)
    table, rows = torch.randn(3000, 150), torch.randn(9000, 150)
    assert_same_effects(add_rows, table, indices, rows, tolerance=1e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (601, 70)])
def test_score_reductions(shape, dtype):
    scores = (3 * torch.randn(shape) - 200).to(dtype)
    assert_same_effects(compute_column_maxima, scores)
    tolerance = 1e-5 if dtype == torch.float32 else 4e-3
    assert_same_effects(exponentiate_scores, scores, scores.amax(0).float(), tolerance=tolerance)


@pytest.mark.parametrize(
    ("shape", "where_shape"), [((37, 15), (37, 1)), ((3, 5, 41), (3, 1, 41)), ((9, 4), (1,))]
)
def test_dropout_mask(shape, where_shape):
    draws = torch.randint(-(2**15), 2**15, shape).short()
    where = (torch.arange(np.prod(where_shape)) % 3 < 2).float().view(where_shape)
    assert_same_effects(compute_dropout_mask, where, draws, 19661, torch.float32)


@pytest.mark.parametrize("betas", [(0.9, 0.98), (0.0, 0.999)])
@pytest.mark.parametrize("steps", [0.0, 7.0, 60.0, 1e5])
def test_adam(betas, steps):
    weights, gradient, mean = torch.randn(3, 2500)
    vectors = weights, gradient, mean, torch.rand(2500)
    assert_same_effects(apply_adam, *vectors, torch.tensor(steps), 0.1, *betas, 1e-8)


def test_fisher_mask():
    sizes = [5, 1, 9000, 300]
    blocks = FisherMask(sizes, 1, 0.8, None, torch.Generator())._blocks
    weights, fisher, uniform = torch.rand(3, sum(sizes))
    fisher = torch.cat([part * 10.0**-index for index, part in enumerate(fisher.split(sizes))])
    fisher[:3] = 0
    output = torch.zeros_like(weights)
    assert_same_effects(
        apply_fisher_mask, weights, fisher, uniform, sizes, blocks, 0.8, 1e-8, output
    )
