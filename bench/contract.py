"""The checks that an incremental method must pass for its records to be valid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from torch import Tensor

from ..baselines.hardware import configure_temporarily
from ..baselines.method import Method, State
from ..baselines.plugins import annotate_plugin_errors, format_user_error
from ..baselines.ranking import compute_checked_scores
from ..baselines.registry import find_method
from ..datasets.cases import Prefixes
from ..datasets.errors import InputError
from ..datasets.staged import StagedDataset
from .evaluation.schedule import EVERY_STAGE
from .evaluation.stage_loop import train_stages
from .matrix import resolve_overrides
from .run_spec import RunSpec
from .small_demo import create_small_demo
from .storage.checkpoints import load_state, save_state

_QUICK_SETTINGS = {"max_epochs": 2, "precision": "float32"}
_STAGES = range(3)
_SINGLE_PREFIX_COUNT = 12
_PREREQUISITE_COUNT = 2  # the later checks are skipped if one of the first checks fails


@dataclass(frozen=True)
class Outcome:
    """The title of a check, its status, and the reason for a failure or a skip."""

    check: str
    status: Literal["passed", "FAILED", "skipped"]
    detail: str = ""


class _ContractViolation(Exception):
    pass


class _CheckSkipped(Exception):
    pass


# One thread: on a busy machine, threads that synchronize after each small operation take minutes.
@configure_temporarily(1, torch.device("cpu"))
def check_contract(name: str, settings: Mapping[str, Any] | None = None) -> list[Outcome]:
    """Train a method several times on a subset of the demo data, in this process.

    Args:
        name: A method name or a plugin reference.
        settings: Overrides, as for `build_matrix`.
    """
    method, dataset = find_method(name), create_small_demo()
    overrides = resolve_overrides([method], settings or {})[method]
    overrides = method.select_supported_settings(_QUICK_SETTINGS) | overrides
    run_spec = RunSpec.from_overrides(dataset.info, method, 0, overrides)
    run_spec = replace(run_spec, schedule=EVERY_STAGE)  # the checks need an update at each stage
    if not run_spec.protocol.is_incremental:
        raise InputError(f"The contract is for incremental methods, and {name} is not one.")
    subject = _MethodUnderTest(run_spec, dataset)
    outcomes: list[Outcome] = []
    for title, check in _CHECKS.items():
        try:
            if any(outcome.status == "FAILED" for outcome in outcomes[:_PREREQUISITE_COUNT]):
                raise _CheckSkipped("It requires a method that runs and is reproducible.")
            with annotate_plugin_errors(enabled=bool(method.source or run_spec.backbone_source)):
                check(subject)
            outcomes.append(Outcome(title, "passed"))
        except _CheckSkipped as reason:
            outcomes.append(Outcome(title, "skipped", str(reason)))
        except _ContractViolation as violation:
            outcomes.append(Outcome(title, "FAILED", str(violation)))
        except (Exception, SystemExit) as error:
            outcomes.append(Outcome(title, "FAILED", format_user_error(error)))
    return outcomes


@dataclass(frozen=True)
class _MethodUnderTest:
    run_spec: RunSpec
    dataset: StagedDataset

    def train_method(
        self,
        indices: range = _STAGES,
        source_method: Method[Any] | None = None,
        *,
        score_validation: bool = False,
    ) -> Method[Any]:
        """Train a new instance on the stages `indices`, from the state of `source_method`."""
        load = partial(_save_and_load_state, source_method) if source_method else None
        for trained in train_stages(self.run_spec, self.dataset, indices, load_state=load):
            if score_validation:
                prefixes = trained.stage.validation.prefixes
                compute_checked_scores(trained.method.score, prefixes, trained.stage.items)
        return trained.method

    @cached_property
    def reference_method(self) -> Method[Any]:
        """An instance that trained without interruption."""
        return self.train_method()

    @cached_property
    def prefixes(self) -> Prefixes:
        return self.dataset.get_test_cases(_STAGES[-1]).prefixes

    def compute_scores(self, method: Method[Any], prefixes: Prefixes | None = None) -> Tensor:
        item_count = self.dataset.get_catalogue_size(_STAGES[-1])
        scores = compute_checked_scores(method.score, prefixes or self.prefixes, item_count)
        return scores.detach().clone()

    def require_reference_scores(self, method: Method[Any], message: str) -> None:
        if not torch.equal(self.compute_scores(method), self.compute_scores(self.reference_method)):
            raise _ContractViolation(message)


def _save_and_load_state(method: Method[Any]) -> State:
    """Return the state of `method` as a run reads it back from a checkpoint."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "state.safetensors")
        save_state(path, method.state())
        return load_state(path)


def _check_catalogue_growth(subject: _MethodUnderTest) -> None:
    subject.compute_scores(subject.train_method(score_validation=True))


def _check_reproducibility(subject: _MethodUnderTest) -> None:
    message = "Two runs differ. Seed each generator from context.seed, and score without dropout."
    subject.require_reference_scores(subject.train_method(), message)


def _check_prefix_independence(subject: _MethodUnderTest) -> None:
    batch_scores = subject.compute_scores(subject.reference_method)[:_SINGLE_PREFIX_COUNT]
    tolerance = 1e-3 * float(batch_scores.abs().median())  # the maximum may be a mask such as -1e9
    for row, expected in enumerate(batch_scores):
        prefix = subject.prefixes[row : row + 1].compact()
        (scores,) = subject.compute_scores(subject.reference_method, prefix)
        if not torch.allclose(scores, expected, rtol=1e-3, atol=tolerance):
            raise _ContractViolation(
                "A prefix scores differently alone than in a batch. Read only its own events: "
                "`prefixes.events` also holds later ones, the targets among them."
                + " A backbone must ignore the positions where `mask` is False."
                * bool(subject.run_spec.backbone_source)
            )


def _check_scoring_has_no_effect(subject: _MethodUnderTest) -> None:
    message = "`score` changes what the next update learns, so test cases would leak into training."
    subject.require_reference_scores(subject.train_method(score_validation=True), message)


def _check_resuming(subject: _MethodUnderTest) -> None:
    if not subject.run_spec.method.carries_state:
        raise _CheckSkipped("It carries no state.")
    if not subject.run_spec.method.resumable:
        raise _CheckSkipped("It is not resumable, so an interrupted run restarts from stage 0.")
    method = subject.train_method(_STAGES[:1])
    for index in _STAGES[1:]:
        method = subject.train_method(range(index, index + 1), method)
    subject.require_reference_scores(method, "`state` or `restore` omits part of its state.")


def _check_base_sharing(subject: _MethodUnderTest) -> None:
    base = subject.run_spec.base
    if not (base and subject.run_spec.method.carries_state):
        raise _CheckSkipped("It does not start from the shared base model.")
    (trained_base,) = train_stages(base, subject.dataset, [0])
    message = "Its stage 0 differs from the shared base model. Make `shared_base` return None."
    subject.require_reference_scores(subject.train_method(_STAGES, trained_base.method), message)


_CHECKS: dict[str, Callable[[_MethodUnderTest], None]] = {
    "Scores every item as the catalogue grows": _check_catalogue_growth,
    "Repeats under one seed": _check_reproducibility,
    "Scores a prefix by its own events alone": _check_prefix_independence,
    "Learns nothing from being scored": _check_scoring_has_no_effect,
    "Resumes exactly from its state": _check_resuming,
    "Takes over the shared stage 0 exactly": _check_base_sharing,
}
