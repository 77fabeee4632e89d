"""Records with chosen values, for testing what is made from records."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from builders import make_method, make_random_events

from isrbench.baselines.registry import METHODS
from isrbench.bench.analysis.published import load_published
from isrbench.bench.evaluation.metrics import METRICS
from isrbench.bench.evaluation.stage_evaluation import run_stage
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.rendering.table import Table
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.storage.format import Record, write_record
from isrbench.bench.storage.store import Store
from isrbench.datasets.prepare import prepare_dataset

VALUES = [0.9, 0.3, 0.4]


@cache
def get_small_dataset():
    return prepare_dataset(
        make_random_events(), "small", origin="imported", max_length=8, recipe={}, dropped={}
    ).dataset


@cache
def run_small_stage(name, index):
    return run_stage(make_method(name), get_small_dataset(), index)


def make_dataset_info(name="diginetica", **changes):
    """Described as the paper's dataset, cut down to two updates."""
    events = [
        int(load_published("sa-caisr-table1").get((name, str(n), "interactions"), 9))
        for n in range(4)
    ]
    fields = {"name": name, "origin": "published", "stage_events": events}
    return get_small_dataset().info.model_copy(update=fields | changes)


def make_synthetic_record(
    method, values, seed=0, info=None, noise=0.0, minutes=None, ram=None, **settings
):
    """Every metric of stage n is `values[n]`. The buckets scatter around it by `noise`."""
    rng, stages = np.random.default_rng([seed, *method.encode(), len(settings)]), {}
    for index, value in enumerate(values):
        template, scatter = run_small_stage("finetune", index), rng.normal(0, noise, 20)
        sums = (100 * (value + scatter - scatter.mean())).tolist()
        cost = dict.fromkeys(["seconds", "cpu_seconds"], 60 * (minutes or 10 * value))
        cost["peak_rss_mb"] = ram or 1000 * value
        stages[index] = template.model_copy(
            update={
                "metrics": dict.fromkeys(METRICS, value),
                "buckets": {"cases": [100.0] * 20} | dict.fromkeys(METRICS, sums),
                "cost": template.cost.model_copy(update=cost),
            }
        )
    run = RunSpec.from_overrides(info or make_dataset_info(), METHODS[method], seed, settings)
    return Record(run.header, stages)


def make_seed_records(method, values, seed_step=0.0, **options):
    """Seeds 0 to 2, whose metrics are `values` plus -1, 0 and 1 times `seed_step`."""
    return [
        make_synthetic_record(method, [v + (seed - 1) * seed_step for v in values], seed, **options)
        for seed in range(3)
    ]


def make_study_record(method, info=None, seed=0, **settings):
    """A real, small leave-last-two run, labelled with `seed` and `settings`."""
    run = RunSpec.from_overrides(info or get_small_dataset().info, METHODS[method], seed, settings)
    return Record(run.header, {0: run_small_stage(method, 0)})


def make_probed_records(method, sampled, full=None, info=None, **settings):
    """Three equal seeds whose probes read `sampled` and `full` for every quantity and bucket."""
    stage = run_small_stage(method, 0)

    def fill_probe(probe, value):
        first = probe.removals[0]
        buckets = dict.fromkeys(first.buckets, [float(value)] * 20)
        fields = {
            "metrics": dict.fromkeys(first.metrics, value),
            "similarity": dict.fromkeys(first.similarity, value),
            "top_item_mean_fall": value,
            "buckets": buckets | dict.fromkeys(["cases", "fall_cases"], [1.0] * 20),
        }
        removals = [removal.model_copy(update=fields) for removal in probe.removals]
        return probe.model_copy(update={"removals": removals})

    probes = {
        "sampled": fill_probe(stage.sampled, sampled),
        "robustness": fill_probe(stage.robustness, full or sampled),
    }
    stages = {0: stage.model_copy(update=probes)}
    return [Record(make_study_record(method, info, n, **settings).header, stages) for n in range(3)]


def replace_stage_fields(record, part, first_stage=0, **fields):
    """`record` with these `fields` of its stages' `part`, such as "cost", from `first_stage` on."""
    stages = {
        index: stage.model_copy(update={part: getattr(stage, part).model_copy(update=fields)})
        for index, stage in record.stages.items()
        if index >= first_stage
    }
    return replace(record, stages=record.stages | stages)


def replace_header(record, **changes):
    return replace(record, header=record.header.model_copy(update=changes))


def set_other_threads(record):
    return replace_stage_fields(record, "environment", threads=16)


def build_block(build, *records, updates=None):
    """The first table or figure that `build` makes from `records`, which form one group."""
    (group,) = build_groups(records, updates)
    return build(group)[0]


def get_tables(pages):
    """The tables of a report's `pages` by name."""
    return {b.name: b for page in pages for b in page.blocks if isinstance(b, Table)}


def get_column(table, title):
    """The cells as printed: with the rows of published values, and the footer."""
    return [row[table.header.index(title)] for row in table.text_rows]


def format_column(table, title):
    return [str(cell) for cell in get_column(table, title)]


def get_notes(block):
    """The subjects of the notes of a table or figure, by note id."""
    notes = defaultdict(list)
    for note in block.notes:
        notes[note.id] += note.subjects
    return dict(notes)


def save_records(directory, records):
    for number, record in enumerate(records):
        write_record(directory / "any" / f"{number}.jsonl", record)


def load_deterministic_fields(directory):
    """Everything recorded but times and memory."""
    timed = {"cost": True, "finished": True, "training": {"train_seconds", "validation_seconds"}}
    return {
        record.header.method: [stage.model_dump(exclude=timed) for stage in record.stages.values()]
        for record in Store(Path(directory)).read_records()
    }
