"""Small saved models."""

from pathlib import Path
from unittest.mock import patch

from builders import MAX_LENGTH, make_random_events
from jobs import SMALL_SETTINGS, execute_in_process, make_small_run

from isrbench.baselines.registry import find_method
from isrbench.bench import api
from isrbench.bench.models import fitting
from isrbench.bench.storage.store import Store

STORE = Store(Path("results"))


def import_events(stages=3, events=None, **options):
    events = make_random_events(stages) if events is None else events
    api.import_log(events, "shop", stage="stage", max_length=MAX_LENGTH, replace=True, **options)


def append_events(stage):
    api.append_log(make_random_events(stage + 1).query(f"stage == {stage}"), "shop")


def make_run(method, **settings):
    return make_small_run(method, dataset="shop", **settings)


def fit_model(method, out="model", stages=None, dataset="shop", **settings):
    """Call `api.fit`, with its jobs in this process."""

    def execute_runs(runs, store, _resources, updates):
        execute_in_process(*runs, store, updates)
        return {}

    settings = find_method(method).select_supported_settings(SMALL_SETTINGS) | settings
    options = {"stages": stages, "results": STORE.root, "device": "cpu"}
    with patch.object(fitting, "execute_runs", execute_runs):
        return api.fit(dataset, method, out, settings=settings, **options)
