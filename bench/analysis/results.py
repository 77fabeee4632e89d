"""The records of one method variant, and the groups in which variants are compared."""

from __future__ import annotations

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from ...datasets.staged import DatasetInfo
from ..evaluation.protocols import EvaluationProtocol, get_protocol
from ..storage.format import Header, Record, StageRecord, Tuning
from .published import is_published_data
from .variants import Changes, drop_keys


@dataclass(frozen=True, eq=False)
class MethodResults:
    """One method variant over its seeds: a row of a table, or a line of a figure.

    Attributes:
        label: Unique within its group.
        all_records: One for each seed, finished or not.
        stages: The stages that are scored.
        swept_keys: The settings that the sweep in which it appears varies.
        peers: The variants from which it may borrow a seed variance.
        excluded_seeds: Finished seeds that are left out, as they ran under another setup.
    """

    label: str
    all_records: Sequence[Record]
    stages: range = range(0)
    swept_keys: Collection[str] = ()
    peers: Sequence[MethodResults] = ()
    excluded_seeds: Collection[int] = ()

    @property
    def header(self) -> Header:
        """The first seed's header."""
        return self.all_records[0].header

    @cached_property
    def records(self) -> list[Record]:
        """The seeds that have every scored stage."""
        return [r for r in self.all_records if self.stages and r.stages.keys() >= {*self.stages}]

    @property
    def stage_records(self) -> list[StageRecord]:
        """The scored stages of all `records`."""
        return [record.stages[index] for record in self.records for index in self.stages]

    @property
    def completed_update_count(self) -> int:
        """The number of consecutive updates of the furthest seed."""
        return max(next(n for n in count() if n + 1 not in r.stages) for r in self.all_records)

    @property
    def unswept_changes(self) -> dict[str, Any]:
        """The changed settings, apart from `swept_keys`."""
        return drop_keys(self.header.changes, self.swept_keys)

    @property
    def has_custom_settings(self) -> bool:
        """Whether `unswept_changes` has any setting but the precision."""
        return bool(self.unswept_changes.keys() - {"precision"})

    @property
    def is_reproduction(self) -> bool:
        """Whether it has the paper's data, the default settings and every update."""
        dataset = self.header.dataset
        is_complete = self.stages == get_protocol(self.header.protocol).get_scored_stages(dataset)
        is_default = is_published_data(dataset) and not self.has_custom_settings
        return bool(self.records) and is_complete and is_default

    @property
    def is_reference(self) -> bool:
        """Whether its records are packaged ones that a report has added."""
        return self.all_records[0].is_reference

    @property
    def is_plugin(self) -> bool:
        """Whether the method or its backbone is a user's code."""
        return bool(self.header.source or self.header.backbone_source)

    @property
    def is_neural(self) -> bool:
        """Whether it took any gradient step."""
        return any(stage.training.steps for r in self.all_records for stage in r.stages.values())

    @property
    def tuning(self) -> Tuning | None:
        """Of the searches that chose its settings, the one over the most updates."""
        tunings = [record.header.tuned for record in self.all_records if record.header.tuned]
        return max(tunings, key=lambda tuning: tuning.updates, default=None)

    @property
    def first_held_out_stage(self) -> int:
        """Tuning on N updates reads stages 0 to N, which are the test data of stages below N."""
        tuning, name = self.tuning, self.header.dataset.name.removesuffix("-raw")
        is_seen = tuning and tuning.dataset.removesuffix("-raw") == name
        is_incremental = get_protocol(self.header.protocol).is_incremental
        return tuning.updates if tuning and is_seen and is_incremental else 0


@dataclass(frozen=True)
class ComparisonGroup:
    """The variants that ran on one dataset under one protocol, scored on the same stages.

    Attributes:
        label: The dataset's label, with its content hash if several versions are present.
        sweep_keys: By method, the settings that the experiments sweep.
        is_limited: Whether the caller fixed the last stage.
        cites_papers: Whether its tables may mention the papers and their values.
    """

    dataset: DatasetInfo
    protocol: EvaluationProtocol
    label: str
    results: Sequence[MethodResults]
    sweep_keys: Mapping[str, Collection[str]]
    is_limited: bool
    stages: range = range(0)
    cites_papers: bool = True

    @property
    def last_stage(self) -> int:
        """The index of the last scored stage."""
        return self.stages.stop - 1

    @property
    def dataset_slug(self) -> str:
        """`label` as part of a file name."""
        name = self.label.removesuffix(" (synthetic)")
        safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name)
        return name if safe == name else f"{safe.strip('-')}-{zlib.crc32(name.encode()):08x}"

    @property
    def slug(self) -> str:
        """`dataset_slug`, with the last stage unless that is the dataset's last."""
        is_partial = self.last_stage < self.protocol.get_last_stage(self.dataset)
        return self.dataset_slug + f"-first-{self.last_stage}" * is_partial

    @property
    def page_name(self) -> str:
        """The name of its page in a report."""
        return f"{self.protocol.label}-{self.dataset_slug}"

    @property
    def has_plugin(self) -> bool:
        """Whether any variant is a user's code."""
        return any(each.is_plugin for each in self.results)

    def detach_from_papers(self) -> ComparisonGroup:
        """The group for a user's report: all their variants, but not the reference ablations."""
        results = [each for each in self.results if each in self.main or not each.is_reference]
        return replace(self, results=results, sweep_keys={}, cites_papers=False)

    @cached_property
    def main(self) -> list[MethodResults]:
        """`results` without the variants that only a sweep shows."""
        present = [(each.header.method, each.header.changes) for each in self.results]
        return [
            each
            for each, (method, changes) in zip(self.results, present, strict=True)
            if (unswept := drop_keys(changes, self.sweep_keys.get(method, ()))) == changes
            or (method, unswept) not in present
        ]

    @property
    def finished(self) -> list[MethodResults]:
        """Those of `main` with a seed that has every scored stage."""
        return [each for each in self.main if each.records]

    @property
    def is_mostly_finished(self) -> bool:
        """Whether most started variants of `main` are `finished`, reference records aside."""
        started = [e for e in self.main if e.completed_update_count and not e.is_reference]
        return 2 * sum(bool(each.records) for each in started) > len(started)

    def select_stages(self, last_stage: int) -> ComparisonGroup:
        """The group scored through `last_stage`, on the stages that no variant's tuning has seen.

        A variant whose tuning has seen all of them is scored on none.
        """
        starts = [
            each.first_held_out_stage
            for each in self.results
            if each.first_held_out_stage <= last_stage <= each.completed_update_count
        ]
        stages = range(max([self.protocol.first_scored_stage, *starts]), last_stage + 1)
        results = [
            replace(each, stages=stages if each.first_held_out_stage <= last_stage else range(0))
            for each in self.results
        ]
        return replace(self, results=results, stages=stages)

    def select_shared_stages(self) -> ComparisonGroup:
        """The group over the updates that all its started methods have, unless `is_limited`."""
        counts = filter(None, (each.completed_update_count for each in self.main))
        shared = min(counts, default=self.last_stage)
        return self if self.is_limited or shared >= self.last_stage else self.select_stages(shared)

    @cached_property
    def by_method(self) -> dict[str, MethodResults]:
        """For each method's name, its finished variant that is nearest to the defaults."""
        ordered = sorted(self.finished, key=lambda each: len(each.header.changes))
        return {each.header.method: each for each in reversed(ordered)}

    def find_methods(self, methods: Iterable[str]) -> list[MethodResults]:
        """The values of `by_method` for each of `methods` that has finished."""
        return [self.by_method[method] for method in methods if method in self.by_method]

    def select_sweep(self, method: str, variants: Mapping[str, Changes]) -> ComparisonGroup:
        """The results of `method` that differ in `variants` alone, labelled by their keys."""
        families: dict[str, list[MethodResults]] = defaultdict(list)
        for label, changes in variants.items():
            for each in self.results:
                if each.header.method == method and changes.items() <= each.header.settings.items():
                    member = replace(each, label=label, swept_keys=changes.keys())
                    families[json.dumps(member.unswept_changes)].append(member)
        # Of the families that compare anything, take the one nearest to the defaults.
        members = max(
            families.values(),
            key=lambda family: (len(family) > 1, -len(family[0].unswept_changes), len(family)),
            default=[],
        )
        sweep = replace(self, results=members, sweep_keys={})
        return sweep.select_stages(self.last_stage).select_shared_stages()
