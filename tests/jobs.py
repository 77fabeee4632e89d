"""Executes a run's jobs in the test's own process."""

import pkgutil
import time
from types import SimpleNamespace

import torch

from isrbench.baselines.registry import find_method
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.runner.description import RunDescription
from isrbench.bench.runner.execute import execute_job
from isrbench.bench.runner.executors import LocalExecutor
from isrbench.bench.runner.gpus import ClaimedDevice
from isrbench.bench.runner.job_spec import JobSpec
from isrbench.bench.runner.plan import plan_jobs
from isrbench.bench.runner.worker import WorkerContext
from isrbench.datasets.store import get_prepared_path, read_info

CPU = ClaimedDevice(torch.device("cpu"))
SMALL_SETTINGS = {"width": 8, "blocks": 1, "max_epochs": 2, "batch_size": 128}


def make_small_run(name, seed=0, dataset="small", **changes):
    """A run of a tiny model of the method `name`, on a stored `dataset`."""
    method = find_method(name)
    settings = method.select_supported_settings(SMALL_SETTINGS)
    info = read_info(get_prepared_path(dataset))
    return RunSpec.from_overrides(info, method, seed, settings | changes)


def plan_runs(runs, store, updates=None):
    """The stages that `store` lacks of the `RunSpec`s `runs`, by job."""
    return plan_jobs(map(RunDescription.from_run, runs), store, updates)


def execute_in_process(run, store, updates=None, *, on_message=lambda _: None, device=CPU):
    """Execute `run` into `store` through update `updates`, and return the stages that it ran."""
    store.register_run(run.header)
    jobs, dataset_path = plan_runs([run], store, updates), get_prepared_path(run.dataset.name)
    for job, stages in jobs.items():
        spec = JobSpec.from_job(job, stages, store).model_dump(mode="json")
        execute_job(spec, WorkerContext(store, dataset_path, device, on_message, time.time()))
    return sorted(index for stages in jobs.values() for index in stages)


class InProcessExecutor(LocalExecutor):
    """Executes each task at once, where the test's patches apply."""

    def launch_task(self, task, store, dataset_name, input_paths, log_path, on_message):
        worker = WorkerContext(store, get_prepared_path(dataset_name), CPU, on_message, time.time())
        pkgutil.resolve_name(task.function)(task.spec, worker)
        on_message(None)
        return SimpleNamespace(get_failure=lambda: None, stop=lambda: None)
