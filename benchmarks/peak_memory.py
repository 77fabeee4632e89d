"""Prints a method's peak RAM in this process, in MB: `peak_memory.py SHAPE METHOD STEPS`."""

import sys
from dataclasses import replace

import torch

from isrbench.baselines.hardware import configure_process
from isrbench.baselines.method import Context
from isrbench.baselines.registry import METHODS
from isrbench.baselines.training.batching import HostLoader
from isrbench.bench.evaluation.profiling import get_peak_rss_mb
from isrbench.bench.evaluation.stage_evaluation import run_stage
from isrbench.datasets.store import get_prepared_path, read_dataset

shape, name, steps = sys.argv[1:]
configure_process(2, torch.device("cpu"))


# Two epochs of that many steps are enough to fill the cache of compiled products.
start_epoch = HostLoader.start_epoch
HostLoader.start_epoch = lambda loader, order: min(start_epoch(loader, order), int(steps))
method = METHODS[name](METHODS[name].settings_type(max_epochs=2), Context(0, 50))
if shape == "diginetica":  # the last updates have the largest catalogue
    dataset = read_dataset(get_prepared_path(shape))
    previous = dataset.get_stage(13, seed=0)
    method.prepare_stage(replace(previous, index=0))
    method.consolidate(previous)
    for index in (14, 15) if method.carries_state else (15,):
        run_stage(method, dataset, index)
else:
    from workloads import load_workload  # brings pandas, which a worker does not load

    stage = load_workload(shape).stage
    method.update(replace(stage, validation=stage.validation[:256]))
print(get_peak_rss_mb(), method.model.weights.nbytes / 2**20)
