"""A synthetic click stream with the properties that distinguish incremental methods.

Items belong to categories and have a few usual successors. Every week brings new items and
rewires some successors (drift). Each category is in season two weeks in three, so a model is
tested again on what it may forget in the third (returning interests).
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..columns import CATEGORY, ITEM, STAGE, TIME, USER

CATEGORIES = ("books", "games", "garden", "kitchen", "music", "sports")
VISITS_PER_WEEK = (1500, 600, 600, 600, 600)
INITIAL_ITEM_COUNT = 480
NEW_ITEMS_PER_WEEK = 30
SUCCESSOR_COUNT = 3
REWIRING_PROBABILITY = 0.1
OFF_SEASON_WEIGHT = 0.04
SUCCESSOR_PROBABILITY = 0.6
REVISIT_PROBABILITY = 0.1
MEAN_EXTRA_EVENTS = 2.5
REGULAR_USER_COUNT = 8  # users who come back many times in every week
REGULAR_VISIT_FRACTION = 0.06
START = np.datetime64("2024-01-01", "s")
SECOND = np.timedelta64(1, "s")
WEEK_SECONDS = 7 * 24 * 3600


def generate_demo(seed: int = 0) -> pd.DataFrame:
    """Return the event table that `seed` generates, with one stage for each week."""
    rng = np.random.default_rng(seed)
    item_count = INITIAL_ITEM_COUNT + NEW_ITEMS_PER_WEEK * (len(VISITS_PER_WEEK) - 1)
    item_categories = np.arange(item_count) % len(CATEGORIES)
    popularity = 1 / (0.05 + rng.random(item_count))
    preferences = 0.05 + rng.random((REGULAR_USER_COUNT, len(CATEGORIES))) ** 3
    successors = np.full((item_count, SUCCESSOR_COUNT), -1)

    def sample_index(weights: NDArray[np.float64]) -> int:
        return int(np.searchsorted(weights.cumsum(), rng.random() * weights.sum(), "right"))

    rows = []
    for week, visit_count in enumerate(VISITS_PER_WEEK):
        catalogue_size = INITIAL_ITEM_COUNT + NEW_ITEMS_PER_WEEK * week
        category_weights = [
            popularity[:catalogue_size] * (item_categories[:catalogue_size] == c)
            for c in range(len(CATEGORIES))
        ]
        is_rewired = (successors < 0) | (rng.random(successors.shape) < REWIRING_PROBABILITY)
        for item, slot in np.argwhere(is_rewired[:catalogue_size]):
            successors[item, slot] = sample_index(np.sqrt(category_weights[item_categories[item]]))
        season = np.where((np.arange(len(CATEGORIES)) - week) % 3 == 2, OFF_SEASON_WEIGHT, 1.0)
        for visit in range(visit_count):
            if rng.random() < REGULAR_VISIT_FRACTION:
                regular = sample_index(np.ones(REGULAR_USER_COUNT))
                user, category = f"regular-{regular}", sample_index(season * preferences[regular])
            else:
                user, category = f"guest-{week}-{visit}", sample_index(season)
            sequence = [sample_index(category_weights[category])]
            for _ in range(1 + int(-MEAN_EXTRA_EVENTS * np.log1p(-rng.random()))):
                draw = rng.random()
                if draw < SUCCESSOR_PROBABILITY:
                    sequence.append(
                        successors[sequence[-1], sample_index(np.ones(SUCCESSOR_COUNT))]
                    )
                elif draw < SUCCESSOR_PROBABILITY + REVISIT_PROBABILITY:
                    sequence.append(sequence[sample_index(np.ones(len(sequence)))])
                else:
                    sequence.append(sample_index(category_weights[category]))
            start_time = (
                START + (week * WEEK_SECONDS + visit * (WEEK_SECONDS // visit_count)) * SECOND
            )
            rows += [
                (user, f"item-{item}", start_time + 10 * step * SECOND, CATEGORIES[category], week)
                for step, item in enumerate(sequence)
            ]
    events = pd.DataFrame(rows, columns=[USER, ITEM, TIME, CATEGORY, STAGE])
    return events.sort_values(TIME, kind="stable", ignore_index=True)
