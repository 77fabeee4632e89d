import numpy as np
import pytest
import torch

from isrbench.baselines.top_items import select_top_items


@pytest.mark.parametrize("item_count", [1, 7, 20, 21, 640, 6_000, 6_400])
@pytest.mark.parametrize("level_count", [1, 3, 500, 10**6])
def test_top_items_equal_a_stable_sort(item_count, level_count):
    rng = np.random.default_rng(item_count)
    scores = rng.integers(level_count, size=(9, item_count)).astype(np.float32)
    scores[0, 1:], scores[1, -1] = -np.inf, np.inf
    for count in {1, min(20, item_count), item_count}:
        values, items = select_top_items(torch.from_numpy(scores), count)
        expected = np.argsort(-scores, kind="stable")[:, :count]
        np.testing.assert_array_equal(items, expected)
        np.testing.assert_array_equal(values, np.take_along_axis(scores, expected, 1))
