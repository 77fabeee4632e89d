"""The statistical tier: a small matrix at the default precision, within its seed variance."""

from collections.abc import Sequence
from itertools import batched
from statistics import fmean
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch

from ...baselines.hardware import configure_process
from ...baselines.registry import METHODS
from ...datasets.columns import ITEM, STAGE, USER
from ...datasets.prepare import prepare_dataset
from ...datasets.registry import fetch_dataset, get_dataset_status
from ...datasets.sources.demo import generate_demo
from ...datasets.staged import StagedDataset
from ...datasets.store import get_prepared_path, read_dataset
from ..evaluation.stage_evaluation import evaluate_stage
from ..evaluation.stage_loop import train_stages
from ..run_spec import RunSpec
from .baseline import read_baseline, write_baseline
from .compare import (
    STANDARD_ERRORS,
    Comparison,
    Delta,
    Mismatch,
    compute_gated_metrics,
    compute_seed_tolerance,
)

BASELINE_SEEDS = range(10)
_METHODS_BY_DATASET = {
    "demo (synthetic)": ("finetune", "linrec", "ewc", "ader", "sa-caisr", "tisasrec-mp-ml"),
    "diginetica slice": ("finetune", "ader", "sa-caisr"),
}
_GATED_METRICS = ("recall@20", "mrr@20", "sampled ndcg@10")
_SLICE_ITEM_COUNT = 800
_SLICE_STAGE_COUNT = 4
# A fixed number of epochs: early stopping would add variance.
_SMALL_SETTINGS = {"width": 32, "learning_rate": 0.005, "max_epochs": 6, "patience": 6}


def check_retraining(seed: int) -> Comparison:
    """Train the matrix with `seed`, and compare it with the baseline's seeds."""
    notes = [
        f"Seed {seed}, against {STANDARD_ERRORS} standard errors of the "
        f"baseline's {len(BASELINE_SEEDS)} seeds."
    ]
    comparison = Comparison("Retraining", notes)
    baseline, measured = read_baseline("retraining"), measure_retraining([seed])
    for name, new in measured.items():
        if name not in baseline or baseline[name]["data"] != new["data"]:
            reason = "OTHER DATA" if name in baseline else "NOT IN THE BASELINE"
            comparison.rows.append(Mismatch(name, reason))
            continue
        comparison.rows += [
            Delta(name, key, fmean(old), new["metrics"][key][0], compute_seed_tolerance(old, 1))
            for key, old in baseline[name]["metrics"].items()
        ]
    if skipped := sorted(baseline.keys() - measured.keys()):
        notes.append(f"Skipped, as the data is not available: {', '.join(skipped)}.")
    return comparison


def accept_retraining() -> None:
    """Write the baseline. The entries of a dataset that is not available are kept."""
    measured = measure_retraining(BASELINE_SEEDS)
    is_complete = len(measured) == sum(map(len, _METHODS_BY_DATASET.values()))
    write_baseline("retraining", ({} if is_complete else read_baseline("retraining")) | measured)


def measure_retraining(seeds: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Return, by run name, the data's hash and each gated metric for each of `seeds`."""
    datasets = _prepare_datasets()
    pairs = [(label, method) for label in datasets for method in _METHODS_BY_DATASET[label]]
    jobs = (
        joblib.delayed(_train_and_evaluate)(datasets[label], method, seed)
        for label, method in pairs
        for seed in seeds
    )
    results, measured = joblib.Parallel(n_jobs=-1, max_nbytes=None)(jobs), {}
    for (label, method), by_seed in zip(pairs, batched(results, len(seeds)), strict=True):
        metrics = {
            name: [round(values[name], 5) for values in by_seed]
            for name in _GATED_METRICS
            if name in by_seed[0]
        }
        content_hash = datasets[label].info.content_hash[:16]
        measured[f"{label} {method}"] = {"data": content_hash, "metrics": metrics}
    return measured


def _prepare_datasets() -> dict[str, StagedDataset]:
    tables = {"demo (synthetic)": generate_demo()}
    if get_dataset_status("diginetica") in ("ready", "to prepare"):
        fetch_dataset("diginetica")
        diginetica = read_dataset(get_prepared_path("diginetica"))
        stages = np.repeat(np.arange(diginetica.info.stages), diginetica.info.stage_events)
        events = pd.DataFrame({USER: diginetica.users, ITEM: diginetica.items, STAGE: stages})[
            stages < _SLICE_STAGE_COUNT
        ]
        popular = np.argsort(-np.bincount(events[ITEM]), kind="stable")[:_SLICE_ITEM_COUNT]
        tables["diginetica slice"] = events[events[ITEM].isin(popular)]
    return {
        label: prepare_dataset(
            events, "gate", origin="imported", max_length=20, recipe={}, dropped={}
        ).dataset
        for label, events in tables.items()
    }


def _train_and_evaluate(dataset: StagedDataset, name: str, seed: int) -> dict[str, float]:
    configure_process(1, torch.device("cpu"))
    run = RunSpec.from_overrides(dataset.info, METHODS[name], seed, _SMALL_SETTINGS)
    stages = run.protocol.get_stages(dataset.info, 2)
    stages = stages if run.method.carries_state else stages[-1:]
    return compute_gated_metrics(
        [evaluate_stage(t, dataset).record for t in train_stages(run, dataset, stages)]
    )
