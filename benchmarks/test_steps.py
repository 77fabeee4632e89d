"""Training steps and ranking, beside RecBole, the textbook version and the bare products.

On a CPU a round is one step. A GPU works asynchronously, so there a round is many steps.
"""

import pytest
import torch
from workloads import BATCH_SIZE, GENERATED, STAGES, draw_batches, load_workload, open_rounds

from isrbench.baselines.backbones.registry import BACKBONES
from isrbench.baselines.hardware import choose_product_dtype
from isrbench.baselines.ops.matmul import (
    multiply_matrices,
    multiply_transposed,
    split_row_tiles,
    to_operand,
)

WIDTH = 150
HUGE = "2m-items"
OPTIONAL_STEPS = ["replay", "lwf", "finetune gru4rec", "finetune narm", "finetune core"]

pytestmark = pytest.mark.parametrize("shape", [*STAGES, *GENERATED], scope="module")


def choose_rounds(shape, round_count):
    return {"rounds": 3, "warmup_rounds": 1} if shape == HUGE else {"rounds": round_count}


def create_prepared_method(workload, device):
    method = workload.create_method("finetune", device)
    method.prepare_stage(workload.stage)
    return method


@pytest.mark.parametrize(
    "name", ["finetune", "finetune float32", "ewc", "ader", "linrec", "sa-caisr", *OPTIONAL_STEPS]
)
def test_step(shape, name, device, measure):
    if name in OPTIONAL_STEPS and shape not in STAGES:
        pytest.skip("timed on the datasets alone")
    method_name, _, value = name.partition(" ")
    settings = {"backbone" if value in BACKBONES else "precision": value} if value else {}
    workload = load_workload(shape)
    method = workload.create_method(method_name, device, **settings)
    # The warm-up is a first epoch. Most steps come after it, and SA-CAISR's are cheaper there.
    if device == "cuda":
        rounds = [draw_batches(workload.stage.train, 10 if shape == HUGE else 150).flatten()]
        timing = {"rounds": 5, "step_count": len(rounds[0]) // BATCH_SIZE}
    else:
        batch_count = 1 if shape == HUGE else 5 if shape in GENERATED else 20
        rounds = draw_batches(workload.stage.train, batch_count)
        timing = {"rounds": 3 if shape == HUGE else 2 * len(rounds)}
    with open_rounds(method, workload.stage, rounds) as run_round:
        measure(shape, name, run_round, warmup_rounds=len(rounds), **timing)


@pytest.mark.parametrize("name", ["recbole", "textbook finetune", "textbook sa-caisr"])
def test_peer(shape, name, device, measure, start_peer):
    if shape == HUGE:
        pytest.skip("too slow at this size")
    workload, step_count = load_workload(shape), 20 if device == "cuda" else 1
    batches = [workload.stage.train[rows] for rows in draw_batches(workload.stage.train, 20)]
    run_round = start_peer(name, create_prepared_method(workload, "cpu").model, batches, step_count)
    round_count = 15 if (shape, device) == ("diginetica", "cpu") else 5
    measure(shape, name, run_round, rounds=round_count, step_count=step_count)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_products(shape, precision, device, measure):
    """A step's three catalogue products, by our fastest route and with nothing around them."""
    dtype = choose_product_dtype(precision, torch.device(device))
    table, states = (
        to_operand(torch.randn(row_count, WIDTH, device=device), dtype)
        for row_count in (load_workload(shape).stage.items, BATCH_SIZE)
    )
    step_count = 20 if device == "cuda" else 1

    def compute_products():
        for tile in split_row_tiles(table) * step_count:
            scores = multiply_matrices(table[tile], states.T)
            multiply_transposed(table[tile], scores)
            multiply_matrices(scores, states)

    name = "products" if precision == "auto" else "products float32"
    measure(shape, name, compute_products, step_count=step_count, **choose_rounds(shape, 40))


@pytest.mark.parametrize("name", ["ranking", "scores", "scores by torch.mm"])
def test_ranking(shape, name, device, measure):
    """On a GPU, ranking includes capturing its graph."""
    workload = load_workload(shape)
    batch_count = (1 if shape == HUGE else 6) * (25 if device == "cuda" else 1)
    cases = workload.stage.train[: BATCH_SIZE * batch_count]
    method = create_prepared_method(workload, device)
    table = method.model.items.detach()
    batches = method.model.compute_states(cases.prefixes).split(BATCH_SIZE)
    buffer = table.new_empty(BATCH_SIZE, len(table))

    def score_tiles():
        for states in batches:
            for tile in split_row_tiles(table):
                multiply_matrices(states, table[tile].T)

    def score_with_mm():
        for states in batches:
            torch.mm(states, table.T, out=buffer[: len(states)])

    function = {
        "ranking": lambda: method.rank_cases(cases, len(table)),
        "scores": score_tiles,
        "scores by torch.mm": score_with_mm,
    }[name]
    measure(shape, name, function, **choose_rounds(shape, 10))
