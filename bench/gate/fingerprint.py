"""The exact tier: a few steps of every method and loss in float64, equal on every CPU."""

import numpy as np
import torch

from ...baselines.registry import METHODS
from ...datasets.errors import InputError
from ...datasets.staged import StagedDataset
from ..analysis.variants import Changes, format_changes
from ..evaluation.stage_evaluation import evaluate_stage
from ..evaluation.stage_loop import TrainedStage, train_stages
from ..experiments.sa_caisr.design import COMPONENTS, FISHER_UPDATES
from ..run_spec import RunSpec
from ..small_demo import create_small_demo
from .baseline import read_baseline, write_baseline
from .compare import Comparison, Delta, Mismatch

TOLERANCE = 1e-8
_ABLATIONS = [s for s in [*COMPONENTS.values(), *FISHER_UPDATES.values()] if not all(s.values())]
_SMALL_SETTINGS = {
    "width": 12,
    "max_epochs": 2,
    "batch_size": 64,
    "learning_rate": 0.01,
    "precision": "float64",
    "exemplars": 60,
    "top_k": 16,
}


def check_fingerprint() -> Comparison:
    """Compare `measure_fingerprint()` with the baseline."""
    notes = ["Each row shows the largest change among a run's defaults, losses, ranks and metrics."]
    comparison = Comparison("Fingerprint", notes, delta_format=".0e")
    baseline, measured = read_baseline("fingerprint"), measure_fingerprint()
    for name in baseline | measured:
        old, new = baseline.get(name, {}), measured.get(name, {})
        if old.keys() != new.keys():
            comparison.rows.append(Mismatch(name, "MISSING" if old else "NOT IN THE BASELINE"))
            continue
        key = max(old, key=lambda key: abs(new[key] - old[key]))
        comparison.rows.append(Delta(name, key, old[key], new[key], TOLERANCE))
    if not comparison.passed:
        notes.append(
            "If the change is intended, raise the revision of each method that moved, "
            "then use --accept."
        )
    return comparison


def accept_fingerprint() -> None:
    """Write the baseline. Refuses new values under an old revision, which old records match."""
    baseline, measured = read_baseline("fingerprint"), measure_fingerprint()
    unrevised = [
        name
        for name, old in baseline.items()
        if (new := measured.get(name, {})).get("revision") == old["revision"]
        and any(abs(new.get(key, value) - value) > TOLERANCE for key, value in old.items())
    ]
    if unrevised:
        raise InputError(f"These moved, so raise their revision first: {'; '.join(unrevised)}.")
    write_baseline("fingerprint", measured)


def measure_fingerprint() -> dict[str, dict[str, float]]:
    """Train every built-in method and ablation briefly, and return its values by run name."""
    dataset = create_small_demo()
    variants = [*((name, {}) for name in METHODS), *(("sa-caisr", step) for step in _ABLATIONS)]
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # float32 draws differ in their last bit between CPUs
    try:
        return {
            f"{name} {format_changes(changes)}".strip(): _trace_run(dataset, name, changes)
            for name, changes in variants
        }
    finally:
        torch.set_default_dtype(previous_dtype)


def _trace_run(dataset: StagedDataset, method_name: str, changes: Changes) -> dict[str, float]:
    method = METHODS[method_name]
    overrides = {**method.select_supported_settings(_SMALL_SETTINGS), **changes}
    run = RunSpec.from_overrides(dataset.info, method, 0, overrides)
    # A revision also covers the defaults that `_SMALL_SETTINGS` overrides.
    defaults = method.settings_type().model_dump()
    for family, settings in method.dataset_settings.items():
        defaults |= {f"{key} on {family}": value for key, value in settings.items()}
    trace = {f"default {k}": float(v) for k, v in defaults.items() if not isinstance(v, str)}
    trace["revision"] = run.revision
    # Two updates, to cover the state that one update passes to the next.
    for trained in train_stages(run, dataset, run.protocol.get_stages(dataset.info, 2)):
        for key, value in _trace_stage(run, trained, dataset).items():
            trace[f"stage {trained.stage.index} {key}"] = round(float(value), 11)
    return trace


def _trace_stage(run: RunSpec, trained: TrainedStage, dataset: StagedDataset) -> dict[str, float]:
    stage = evaluate_stage(trained, dataset).record
    test_cases = run.protocol.get_test_cases(dataset, stage.stage)
    ranks = trained.method.rank_cases(test_cases, stage.items)
    values = {f"loss {epoch}": loss for epoch, loss in enumerate(stage.training.loss_curve, 1)}
    values["sum of ranks"] = float(ranks.sum())
    values["ranks by case"] = float(ranks @ np.cos(np.arange(len(ranks))))
    values |= stage.metrics
    values |= {f"ndcg@20 on stage {r.stage}": r.metrics["ndcg@20"] for r in stage.forgetting}
    if stage.robustness:
        removal = stage.robustness.removals[2]
        values |= removal.similarity | {"fall": removal.top_item_mean_fall or 0}
    if stage.sampled:
        values["sampled ndcg@10"] = stage.sampled_metrics["ndcg@10"]
    return values
