"""The columns of an event table: a DataFrame with one row per event."""

from typing import Final

USER: Final = "user"  # the raw id as text or, until a log is staged, an index into its raw ids
ITEM: Final = "item"  # likewise
TIME: Final = "time"  # optional: datetime64 in UTC, without a time zone
CATEGORY: Final = "category"  # optional: the item's category
STAGE: Final = "stage"  # 0, 1, ...: given by the log or assigned by a split
RATING: Final = "rating"  # only until a log is staged, for recipes that keep high ratings
