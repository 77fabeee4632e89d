"""Optuna's search over one method's ranges. It has no state: each sample is from given trials."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from ...baselines.method import Choice
from ...datasets.digests import hash_text
from ...datasets.errors import InputError
from ...datasets.randomness import create_rng
from ..run_spec import RunSpec, parse_settings
from .trial import STARTUP_TRIALS, Trial, TrialValues

_MAX_RETRY_COUNT = 10_000
_OPTUNA_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
}


@dataclass(frozen=True)
class Search:
    """One method's search.

    Attributes:
        run_spec: The run with the settings that the user fixed.
        space: The distribution of each setting to search.
        updates: The last update of each trial.
    """

    run_spec: RunSpec
    space: Mapping[str, BaseDistribution]
    updates: int

    @classmethod
    def from_run(cls, run_spec: RunSpec, fixed_keys: Container[str], updates: int) -> Self:
        """Search the `search_space` of the method of `run_spec`, except for `fixed_keys`."""
        method, space = run_spec.method, {}
        for key, bounds in method.search_space.items():
            if key in fixed_keys:
                continue
            for bound in bounds.values:  # raises if the setting does not accept it
                parse_settings(method, run_spec.settings.model_dump() | {key: bound})
            is_integer = method.settings_type.model_fields[key].annotation is int
            distribution_type: Any = IntDistribution if is_integer else FloatDistribution
            try:
                space[key] = (
                    CategoricalDistribution(bounds.values)
                    if isinstance(bounds, Choice)
                    else distribution_type(bounds.low, bounds.high, log=bounds.log)
                )
            except ValueError as error:
                raise InputError(f"Invalid {method.name}.search_space[{key!r}]: {error}") from error
        if not space:
            reason = "has only fixed settings" if method.search_space else "is empty"
            raise InputError(f"{method.name} has nothing to tune: its search_space {reason}.")
        last_stage = run_spec.protocol.get_last_stage(run_spec.dataset, updates)
        if 0 < last_stage < (interval := run_spec.schedule.interval):
            raise InputError(
                f"With update_every={interval}, {method.name} has no update in stages 1 to "
                f"{last_stage}. Tuning needs --stages {interval} or more."
            )
        return cls(run_spec, space, last_stage)

    @property
    def point_count(self) -> float:
        """The number of distinct trials in `space`. Infinite if a setting is continuous."""
        return math.prod(map(_count_values, self.space.values()))

    def compute_digest(self) -> str:
        """Return the hash that names this search's files."""
        # The run id covers only the imported stages, so add each append that the trials train on.
        versions = pairwise(self.run_spec.dataset.versions)
        appends = [new.content_hash for old, new in versions if old.stage_count <= self.updates]
        space = repr(sorted(self.space.items()))
        return hash_text(json.dumps([self.run_spec.id, self.updates, space, *appends]))

    def create_run(self, values: TrialValues) -> RunSpec:
        """Return the run of a trial that has the sampled `values`."""
        fixed = self.run_spec
        return RunSpec.from_overrides(
            fixed.dataset, fixed.method, fixed.seed, fixed.changes | values
        )

    def sample_values(self, known: Sequence[Trial], pending: Sequence[TrialValues]) -> TrialValues:
        """Return the values of the next trial, which depend only on the seed and the arguments.

        They repeat no earlier trial's, so those must be fewer than `point_count`.

        Args:
            known: The first trials, with their results.
            pending: The values of all the later ones. The sampler keeps away from them.
        """
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        index, space = len(known) + len(pending), dict(self.space)
        seed = int(create_rng(self.run_spec.seed, index, "tuning").integers(2**32))
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=STARTUP_TRIALS, seed=seed, constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in known:
            study.add_trial(
                create_trial(
                    state=_OPTUNA_STATES[trial.state],
                    value=trial.objective,
                    params=trial.values,
                    distributions=space,
                    intermediate_values=trial.curve,
                )
            )
        for values in pending:
            study.add_trial(
                create_trial(state=TrialState.RUNNING, params=values, distributions=space)
            )
        if index == 0:  # the defaults go first, so that tuning never does worse on validation
            ranges = self.run_spec.method.search_space
            defaults = self.run_spec.settings.model_dump()
            study.enqueue_trial({k: ranges[k].find_nearest(defaults[k]) for k in self.space})
        values, sampled = study.ask(space).params, [*(trial.values for trial in known), *pending]
        study.sampler = optuna.samplers.RandomSampler(seed)
        for _ in range(_MAX_RETRY_COUNT):
            if values not in sampled:  # training is deterministic, so a repeat would add nothing
                break
            values = study.ask(space).params
        return values


def _count_values(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(set(distribution.choices))
    if isinstance(distribution, IntDistribution):
        return distribution.high - distribution.low + 1
    return 1 if distribution.single() else math.inf
