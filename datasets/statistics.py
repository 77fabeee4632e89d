"""Counts for each stage of a dataset."""

from itertools import pairwise

import numpy as np
import pandas as pd

from .staged import StagedDataset


def compute_stage_statistics(dataset: StagedDataset) -> pd.DataFrame:
    """Return each stage's counts of users, items, new users, new items and interactions."""
    rows = []
    for stage, (start, end) in enumerate(pairwise(dataset.bounds)):
        row = {"stage": stage}
        for name, ids in (("users", dataset.users), ("items", dataset.items)):
            distinct_ids = np.unique(ids[start:end])
            row[name] = len(distinct_ids)
            # Ids are numbered by first appearance, so the new ones are the highest.
            row[f"new_{name}"] = int((distinct_ids > ids[:start].max(initial=-1)).sum())
        rows.append(row | {"interactions": end - start})
    return pd.DataFrame(rows)


def add_totals(statistics: pd.DataFrame) -> pd.DataFrame:
    """Return the stages' `statistics` and a "total" row, with events per user and per item."""
    counts = statistics.astype({"stage": "str"}).set_index("stage")
    totals = {"users": counts.new_users.sum(), "items": counts.new_items.sum()}
    counts.loc["total"] = pd.Series(totals | {"interactions": counts.interactions.sum()})
    return counts.assign(
        actions_per_user=counts.interactions / counts.users,
        actions_per_item=counts.interactions / counts["items"],
    )
