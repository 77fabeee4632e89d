"""The experiments, in the order of the report. A new study needs one entry here."""

from collections.abc import Iterable

from ..analysis.grouping import group_records
from ..analysis.results import ComparisonGroup
from ..storage.format import Record
from . import adam_beta2, diagnostics
from .robustness import study as robustness
from .sa_caisr import study as sa_caisr

EXPERIMENTS = [module.EXPERIMENT for module in (sa_caisr, robustness, adam_beta2, diagnostics)]
ARTIFACTS = [artifact for experiment in EXPERIMENTS for artifact in experiment.artifacts]

_SWEEPS = [grid for artifact in ARTIFACTS for grid in artifact.grids if len(grid.variants) > 1]
_SWEEP_KEYS = {
    method: {key for grid in _SWEEPS if method in grid.methods for key in grid.variants[0]}
    for sweep in _SWEEPS
    for method in sweep.methods
} | {method: keys for each in EXPERIMENTS for method, keys in each.tuned_keys.items()}


def build_groups(records: Iterable[Record], updates: int | None = None) -> list[ComparisonGroup]:
    """`group_records`, with the experiments' sweeps kept out of the main tables."""
    return group_records(records, updates, _SWEEP_KEYS)
