"""The result of `Recommender.recommend`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd


class ScoredItem(NamedTuple):
    """A recommended item's raw `item_id`, and the method's `score` for it."""

    item_id: str
    score: float


class Recommendations[UserT: Hashable](Mapping[UserT, list[ScoredItem]]):
    """Maps each user, in the order of the input, to a list of items with the best first.

    Args:
        users: The users' ids.
        item_ids: The raw ids, shape (len(users), top_k).
        scores: Of the same shape. An entry of -inf is no recommendation.
        unknown_items: The number of skipped events for each raw id that the model lacks.
        skipped_users: The users who have no known item to score from. Their lists are empty.
    """

    def __init__(
        self,
        users: Sequence[UserT],
        item_ids: NDArray[np.object_],
        scores: NDArray[np.float64],
        unknown_items: Mapping[str, int],
        skipped_users: Sequence[UserT],
    ) -> None:
        self._rows = {user: row for row, user in enumerate(users)}
        self._item_ids, self._scores = item_ids, scores
        self.unknown_items = dict(unknown_items)
        self.skipped_users = list(skipped_users)

    def __getitem__(self, user: UserT) -> list[ScoredItem]:
        row = self._rows[user]
        pairs = zip(self._item_ids[row], self._scores[row].tolist(), strict=True)
        return [ScoredItem(item_id, score) for item_id, score in pairs if score > -np.inf]

    def __iter__(self) -> Iterator[UserT]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    @property
    def unknown_event_count(self) -> int:
        """The number of events that were skipped because the model lacks their items."""
        return sum(self.unknown_items.values())

    @property
    def summary(self) -> str:
        """The counts of users and of what was skipped, as text."""
        return (
            f"Recommendations for {len(self) - len(self.skipped_users):,} of {len(self):,} "
            f"user(s). Skipped {self.unknown_event_count:,} event(s) on "
            f"{len(self.unknown_items):,} unknown item(s), and {len(self.skipped_users):,} "
            "user(s) with no known item."
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each recommendation: `user_id`, `rank` from 1, `item_id`, `score`."""
        import pandas as pd  # not at the top, or it would count towards every run's peak RAM

        rows, columns = np.nonzero(self._scores > -np.inf)
        return pd.DataFrame(
            {
                "user_id": pd.Series(list(self)).array[rows],
                "rank": columns + 1,
                "item_id": pd.array(self._item_ids[rows, columns], dtype="str"),
                "score": self._scores[rows, columns],
            }
        )
