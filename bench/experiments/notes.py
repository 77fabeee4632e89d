"""The notes that tables and figures share."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, islice

import pandas as pd

from ..analysis.comparison import MIN_SEED_COUNT, build_sample
from ..analysis.costs import get_setup
from ..analysis.measures import Measure
from ..analysis.published import compute_table1_distance, is_unverified
from ..analysis.results import ComparisonGroup, MethodResults
from ..analysis.variants import drop_keys, format_changes
from ..rendering.table import Note

# By id, a text, or a text that introduces a list. A note with an empty text or list is dropped.
type Notes = dict[str, str | tuple[str, Iterable[str]]]

MEANS_TEXT = "Means over the updates, on the full catalogue, ± the seeds' standard deviation."
_ORIGIN_TEXTS = {
    "synthetic": "The data is synthetic: these figures say nothing about real data.",
    "imported": "The data is imported: these figures are no reproduction of the paper's.",
}


def create_notes(notes: Notes) -> list[Note]:
    """The `notes` that are not empty, with any command that adds seeds last."""
    created = []
    for note_id, note in sorted(notes.items(), key=lambda item: item[0] == "add-seeds"):
        if isinstance(note, str):
            created += [Note(note_id, note)] if note else []
        elif subjects := list(dict.fromkeys(note[1])):
            is_command = note_id in ("add-runs", "add-seeds")
            text = ("; " if is_command or "," in "".join(subjects) else ", ").join(subjects)
            created.append(Note(note_id, f"{note[0]}: {text}{'' if is_command else '.'}", subjects))
    return created


def describe_caveats(group: ComparisonGroup, results: Sequence[MethodResults]) -> Notes:
    """What a reader must know about the protocol, data, settings and seeds behind `results`."""
    dataset, finished = group.dataset, [each for each in results if each.records]
    unfinished, by_precision, by_count = [], defaultdict(list), defaultdict(list)
    for each in finished:
        records = [record for record in each.all_records if record not in each.records]
        unfinished += [f"{each.label} seed {record.header.seed}" for record in records]
        by_count[len(each.records)].append(each.label)
        if precisions := get_setup(each).precisions:
            by_precision[" and ".join(sorted(precisions))].append(each.label)
    # `precision=auto` follows the hardware, so equal settings may hide different precisions.
    usual, *others = sorted(by_precision, key=lambda name: -len(by_precision[name])) or [""]
    unusual = [f"{label} ({name})" for name in others for label in by_precision[name]]
    changed = [each for each in finished if each.unswept_changes]
    settings = [f"{e.header.label} ({format_changes(e.unswept_changes)})" for e in changed]
    seeds = [f"{number} for {', '.join(labels)}" for number, labels in sorted(by_count.items())]
    tuned = [f"{e.label} ({t.trials} trials on {t.dataset})" for e in results if (t := e.tuning)]
    seen = map(str, range(group.protocol.first_scored_stage, group.stages.start))
    unscored = [each.label for each in results if each.first_held_out_stage > group.last_stage > 0]
    distance = compute_table1_distance(dataset) if group.cites_papers else 0
    has_origin_note = group.cites_papers or dataset.origin == "synthetic"
    return {
        "protocol": ("Protocol", [group.protocol.label]),
        dataset.origin: _ORIGIN_TEXTS.get(dataset.origin, "") * has_origin_note,
        "unverified": "The source file could not be verified as the published one."
        * (group.cites_papers and is_unverified(dataset)),
        "table1-distance": f"Events per stage differ from the paper's by up to {distance:.2%}."
        * bool(distance),
        "unfinished-seeds": ("Left out as unfinished", unfinished),
        "tuned": ("Tuned on validation cases", tuned),
        "tuning-overlap": ("Updates left out, as tuning has seen their test stages", seen),
        "tuned-on-all": ("Left out, as tuning has seen every test stage", unscored),
        "reference": "A reference row ships with isrbench, and was not run here."
        * any(each.is_reference for each in finished),
        "settings": ("Not at default settings", settings),
        "precision": (f"Trained in {usual}, except", unusual),
        "seeds": ("Seeds", seeds if len(seeds) > 1 else map(str, by_count)),
    }


def describe_tests(frame: pd.DataFrame, results: Sequence[MethodResults]) -> Notes:
    """What was tested in `frame`, from `compare_with_best`, and how."""
    labels, test_count = frame.index.get_level_values("label"), frame["p_value"].count()
    borrowing, lacking = (labels[frame[c].astype(bool)] for c in ("is_borrowed", "lacks_variance"))
    text = (
        "The test covers the variance between buckets of users and between seeds; p < 0.05 after "
        f"Holm's correction over {test_count} comparisons."
    )
    untested = [each for each in results if each.label in lacking]
    return {"test": text if test_count else ""} | _describe_seeds(borrowing, lacking, untested)


def describe_evidence(evidence: Iterable[tuple[MethodResults, Measure]]) -> Notes:
    """Which of the results in `evidence`, from any datasets, borrow a seed variance or lack one."""
    borrowing, untested = [], []
    for each, measure in evidence:
        sample = build_sample(each, measure)
        borrowing += [f"{each.label} on {each.header.dataset.name}"] * sample.is_borrowed
        untested += [each] * math.isinf(sample.seed_variance.value)
    lacking = (f"comparisons on {each.header.dataset.name}" for each in untested)
    return _describe_seeds(borrowing, lacking, untested)


def _describe_seeds(
    borrowing: Iterable[str], lacking: Iterable[str], untested: Iterable[MethodResults]
) -> Notes:
    """What is `borrowing` a seed variance or `lacking` one, and how to add seeds to `untested`."""
    # A sweep's variants borrow from the method's defaults, so those are the ones to run.
    methods: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for each in untested:
        header, seeds = each.header, (str(n) for n in count() if n not in each.excluded_seeds)
        options = ["--seeds", ",".join(islice(seeds, MIN_SEED_COUNT))]
        if 0 < each.stages[-1] < header.dataset.updates:
            options += ["--stages", str(each.stages[-1])]
        options += ["--settings", "TUNED.toml"] if each.tuning else []
        references = each.all_records[0].plugin_references
        changes = each.unswept_changes | drop_keys(references, ["method"])
        for key, value in () if each.tuning else changes.items():
            options += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        plugin = references.get("method", header.source_name or "FILE.py:CLASS")
        method = plugin if header.source else header.method
        methods[shlex.quote(header.dataset.name), shlex.join(options)][method] = None
    commands = [
        f"isrbench run --dataset {dataset} --method {shlex.quote(','.join(names))} {options}"
        for (dataset, options), names in methods.items()
    ]
    return {
        "borrowed-variance": ("Seed variance borrowed, conservatively, for", borrowing),
        "no-variance": ("No estimate of the seed variance, and so no test, for", lacking),
        "add-seeds": ("To add seeds, run with the same --results", commands),
    }
