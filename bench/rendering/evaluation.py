"""The table that `isrbench evaluate` prints."""

import json

import pandas as pd

from ..analysis.variants import format_changes
from ..evaluation.slices import SLICINGS
from .table import Cell, Note, Number, Table

_METRIC_TITLES = {"recall": "Recall", "mrr": "MRR", "ndcg": "NDCG"}


def build_evaluation_table(rows: pd.DataFrame, by: str | None, exclude_seen: bool) -> Table:
    """Return the `rows` that `evaluate_store` gave for `by` and `exclude_seen` as a table."""
    titles = {
        column: f"{_METRIC_TITLES[name]}@{cutoff}"
        for column in rows
        for name, _, cutoff in [str(column).partition("@")]
        if cutoff
    }
    cells: list[list[Cell]] = [
        [
            row["dataset"],
            f"{row['method']} {format_changes(json.loads(row['changes']))}".strip(),
            row["slice"],
            *(str(row[column]) for column in ("seed", "updates")),
            Number(row["test_cases"], ",.0f"),
            *(Number(row[column]) for column in titles),
            Number(row["minutes"], ",.2f"),
        ]
        for row in rows.to_dict("records")
    ]
    notes = [Note("mean", "Every update has the same total weight. Time is that of all training.")]
    if by:
        notes.append(Note("slices", SLICINGS[by].description))
    if exclude_seen:
        notes.append(Note("seen", "The prefix's items are not ranked, so a seen target is a miss."))
    if (rows.groupby("dataset")["updates"].nunique() > 1).any():
        notes.append(Note("updates", "Runs differ in their updates. --stages N aligns them."))
    header = ["Dataset", "Method", "Slice", "Seed", "Updates", "Test cases", *titles.values()]
    header.append("Time (min)")
    return Table(f"Accuracy by {by}" if by else "Accuracy", header, cells, notes, text_columns=3)
