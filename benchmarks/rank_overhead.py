"""Prints the shares of a stage's CPU time that ranks and coverage take: `rank_overhead.py METHOD`.

The stage is DIGINETICA's update 1, on one thread. A network trains for one epoch, from new weights.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from isrbench.baselines import full_ranking, ranking
from isrbench.baselines.hardware import configure_process
from isrbench.baselines.method import Context
from isrbench.baselines.non_neural import sparse_method
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation import protocols, slices, stage_evaluation
from isrbench.bench.evaluation.stage_loop import train_stage
from isrbench.bench.storage.ranks import serialize_ranks
from isrbench.datasets.files import write_file
from isrbench.datasets.store import get_prepared_path, read_dataset

SECONDS = Counter()


def add_timer(title, function):
    """`function`, adding its CPU time to `SECONDS[title]`. A profiler would inflate small calls."""

    def run_timed(*arguments):
        start = time.process_time()
        result = function(*arguments)
        SECONDS[title] += time.process_time() - start
        return result

    return run_timed


def rank_without_coverage(scores, targets):
    ranking.check_for_nan(scores)
    return ranking.compute_ranks(scores, targets)


def rank_both_ways(is_covered, scores, targets, rank=full_ranking.rank_and_mark_items):
    """Time both forms on each chunk, so that they run under the same load."""
    add_timer("without coverage", rank_without_coverage)(scores, targets)
    return add_timer("with coverage", rank)(is_covered, scores, targets)


def store_ranks(ranks):
    with TemporaryDirectory() as directory:
        write_file(Path(directory, "ranks.parquet"), content := serialize_ranks(ranks))
    return len(content)


for title, owner, name in [
    ("ranks", full_ranking.SeenItems, "__init__"),
    ("ranks", full_ranking.SeenItems, "count_ahead"),
    ("ranks", full_ranking.FullRanking, "from_counts"),
    ("ranks", sparse_method, "count_seen_ahead"),
    ("ranks", protocols.IncrementalProtocol, "describe_catalogue"),
    ("ranks", stage_evaluation, "build_case_ranks"),
    ("ranks", stage_evaluation, "compute_ranks_digest"),
    ("with coverage", sparse_method, "mark_sparse_top_items"),
]:
    setattr(owner, name, add_timer(title, getattr(owner, name)))
summarize_slices = slices.Slicing.summarize_slices  # a generator
slices.Slicing.summarize_slices = add_timer("ranks", lambda *args: [*summarize_slices(*args)])
full_ranking.rank_and_mark_items = rank_both_ways

configure_process(1, torch.device("cpu"))
dataset, method_type = read_dataset(get_prepared_path("diginetica")), METHODS[sys.argv[1]]
settings = method_type.settings_type(**method_type.select_supported_settings({"max_epochs": 1}))
method = method_type(settings, Context(0, dataset.info.max_length))
start = time.process_time()
_, ranks = stage_evaluation.evaluate_stage(train_stage(method, dataset, 1), dataset)
byte_count = add_timer("ranks", store_ranks)(ranks)
stage_seconds = time.process_time() - start - SECONDS["without coverage"]

print(f"stage: {stage_seconds:.2f} s, {byte_count / len(ranks['rank']):.1f} bytes for each case")
coverage_seconds = SECONDS["with coverage"] - SECONDS["without coverage"]
for title, seconds in {"ranks": SECONDS["ranks"], "coverage": coverage_seconds}.items():
    print(f"{title}: {seconds:.2f} s, {seconds / stage_seconds:.1%}")
