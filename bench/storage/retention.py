"""Retained accuracy, learning accuracy and H-mean, from the forgetting probes of a record."""

import math
from statistics import fmean
from typing import NamedTuple

from .format import Record


class ContinualAccuracy(NamedTuple):
    """With a(t, j) the Recall@20 on stage j of the model of stage t. NaN where undefined.

    Attributes:
        retained_accuracy: The mean of a(t, j) over the probed stages j < t.
        learning_accuracy: The mean of a(j, j) over the stages j ≤ t that had an update.
        h_mean: The harmonic mean of the two.
    """

    retained_accuracy: float
    learning_accuracy: float
    h_mean: float


def compute_continual_accuracy(record: Record) -> dict[int, ContinualAccuracy]:
    """Return the accuracies of the model at each stage of `record`, by stage index."""
    accuracies, learned = {}, []
    for count, (index, stage) in enumerate(sorted(record.stages.items())):
        recalls = [probe.metrics["recall@20"] for probe in stage.forgetting] or [math.nan]
        *earlier, current = recalls
        if not stage.is_stale:
            learned.append(current)
        retained = fmean(earlier) if earlier else math.nan
        learning = fmean(learned) if count == index else math.nan  # an earlier stage is missing
        total = retained + learning
        h_mean = 2 * retained * learning / total if total else 0.0
        accuracies[index] = ContinualAccuracy(retained, learning, h_mean)
    return accuracies
