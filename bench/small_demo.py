"""A subset of the demo data, on which a method trains in under a second."""

from functools import cache

import pandas as pd

from ..datasets.columns import STAGE
from ..datasets.prepare import prepare_dataset
from ..datasets.sources.demo import generate_demo
from ..datasets.staged import StagedDataset

_EVENTS_PER_STAGE = 400


def create_small_demo() -> StagedDataset:
    """Return the first events of each stage of the demo data. Nothing is written to disk."""
    return prepare_dataset(
        _generate_events().copy(), "demo", origin="synthetic", max_length=10, recipe={}, dropped={}
    ).dataset


@cache
def _generate_events() -> pd.DataFrame:
    return generate_demo().groupby(STAGE).head(_EVENTS_PER_STAGE)
