"""The robustness study's steps and perturbations, on ML-1M or on its 5-core stand-in."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from workloads import draw_batches, load_real_dataset, open_rounds

from isrbench.baselines.method import Context
from isrbench.baselines.negatives import NegativeSampler, sample_candidates
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation.perturbation import evaluate_perturbations
from isrbench.bench.run_spec import RunSpec
from isrbench.datasets.declarations import DATASETS
from isrbench.datasets.staging import stage_log

BACKBONES = ["gru4rec", "sasrec", "tisasrec"]
STEP_SECONDS = {}


@cache
def load_movielens():
    stand_in = Path(os.environ.get("ISRBENCH_MIRROR", ""), "stand-ins/ml-1m-5core.dat.gz")
    if not stand_in.exists():
        return load_real_dataset("ml-1m")
    like = DATASETS["ml-1m"]
    notes = {"like": "ml-1m"}
    prepared, _ = stage_log([stand_in], "ml-1m-5core", "imported", like.layout, like.recipe, notes)
    return prepared.dataset


def create_prepared_method(name):
    stage, test = load_movielens().split_leave_last_two()
    method = METHODS[name](
        RunSpec.from_overrides(load_movielens().info, METHODS[name]).settings, Context(0, 50)
    )
    method.prepare_stage(stage)
    return method, stage, test


@pytest.mark.parametrize("name", [*BACKBONES, "sasrec-mp-ml"])
def test_study_step(name, measure, report):
    method, stage, _ = create_prepared_method(name)
    batches = draw_batches(stage.train, 20, method.settings.batch_size)
    with open_rounds(method, stage, batches) as run_round:
        STEP_SECONDS[name] = seconds = measure("study", name, run_round, rounds=40)
    ratio = (
        f", {seconds / STEP_SECONDS['sasrec']:.2f} × SASRec's" if "sasrec" in STEP_SECONDS else ""
    )
    report(f"{name} step on {load_movielens().info.name}", f"{1000 * seconds:.1f} ms{ratio}")


@pytest.mark.parametrize("model_name", ["GRU4Rec", "SASRec"])
def test_study_peer(model_name, measure, report, start_peer):
    """RecBole encodes the same batches, but has a loss at the last position alone."""
    method, stage, _ = create_prepared_method(name := model_name.lower())
    indices = draw_batches(stage.train, 20, method.settings.batch_size)
    peer_name = f"recbole {model_name}"
    run_round = start_peer(peer_name, method.model, [stage.train[rows] for rows in indices])
    seconds = measure("study", peer_name, run_round)
    if name in STEP_SECONDS:
        report(f"RecBole's {model_name} step / ours", f"{seconds / STEP_SECONDS[name]:.2f}")


def test_negatives(measure, report):
    _, stage, _ = create_prepared_method("sasrec")
    batch, rng = stage.train[:128], np.random.default_rng(0)
    rows = np.repeat(np.arange(128), 50)
    seconds = measure(
        "study", "negatives", lambda: NegativeSampler(batch, stage.items).draw_items(rows, 3, rng)
    )
    report("Drawing a batch's 19,200 negatives", f"{1000 * seconds:.1f} ms")


@pytest.mark.parametrize("name", BACKBONES)
def test_perturbations(name, measure, report):
    method, stage, test = create_prepared_method(name)

    def run_perturbations():
        evaluate_perturbations(
            method.score, test, stage.items, sample_candidates(test, stage.items, "test")
        )

    seconds = measure("study", f"perturb {name}", run_perturbations, rounds=1, warmup_rounds=0)
    report(f"All perturbations of {len(test):,} users, {name}", f"{seconds:.1f} s")
