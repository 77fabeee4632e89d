"""A saved model on DIGINETICA's catalogue, on one core, beside its bare score product."""

import time
from dataclasses import replace
from itertools import cycle
from statistics import median

import numpy as np
import pytest
import torch
from workloads import load_real_dataset

from isrbench.baselines import Recommender
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation.stage_loop import create_method
from isrbench.bench.models.saving import save_model
from isrbench.bench.run_spec import RunSpec
from isrbench.datasets.store import get_prepared_path, read_raw_ids

SESSION_COUNT = 2048
BATCH_SIZE = 256


@pytest.fixture(autouse=True)
def use_one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def save_unconverged_model(name, dataset, item_ids, directory):
    """Counts cover every stage. A network trains on a few batches: scoring costs the same."""
    method_type, last_stage = METHODS[name], dataset.info.stages - 1
    settings = method_type.select_supported_settings({"max_epochs": 1})
    run = RunSpec.from_overrides(dataset.info, method_type, changes=settings)
    method, history = create_method(run), dataset.get_history(last_stage, seed=0)
    sample = replace(history, train=history.train[:1024], validation=history.validation[:256])
    if name == "blend":
        method.counts.update(history)
    getattr(method, "network", method).update(sample if settings else history)
    save_model(run, method, history, item_ids, directory)


def measure_cpu_seconds(functions, rounds):
    """Each function's median CPU time. They alternate, so that all run under the same load."""
    durations = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, function_durations in zip(functions, durations, strict=True):
            start = time.process_time()
            function()
            function_durations.append(time.process_time() - start)
    return [median(each[1:]) for each in durations]  # the first round is a warm-up


@pytest.mark.parametrize("name", ["finetune", "cooccurrence", "blend", "popularity"])
def test_recommender(name, report, tmp_path):
    dataset = load_real_dataset("diginetica")
    item_ids = read_raw_ids(get_prepared_path("diginetica"), "item")
    save_unconverged_model(name, dataset, item_ids, tmp_path)
    recommender = Recommender.load(tmp_path)
    cases = dataset.get_test_cases(dataset.info.updates)
    prefixes = cases.sample(SESSION_COUNT, np.random.default_rng(0)).prefixes
    sessions = {user: [item_ids[item] for item in prefix] for user, prefix in enumerate(prefixes)}
    single_sessions = cycle({user: items} for user, items in sessions.items())

    labels = [f"Recommender, {name}"]
    score_all = [lambda: recommender.recommend(sessions).to_frame()]
    score_one = [lambda: list(recommender.recommend(next(single_sessions)).values())]
    if name == "finetune":
        table = recommender.method.model.items.detach().T
        batches = recommender.method.model.compute_states(prefixes).split(BATCH_SIZE)
        contiguous_table, output = table.contiguous(), torch.empty(BATCH_SIZE, len(item_ids))
        labels.append("Its bare product, by torch.mm")
        score_all.append(lambda: [torch.mm(batch, table, out=output) for batch in batches])
        score_one.append(lambda: batches[0][:1] @ contiguous_table)
    durations = measure_cpu_seconds(score_all, 7), measure_cpu_seconds(score_one, 200)
    for label, total, latency in zip(labels, *durations, strict=True):
        report(label, f"{SESSION_COUNT / total:,.0f} sessions/s; {1000 * latency:.1f} ms for one")
