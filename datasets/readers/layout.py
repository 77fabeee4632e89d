"""The options that determine how a log is read and ordered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

TieOrder = Literal["oldest-first", "newest-first", "shuffle"]
DuplicatePolicy = Literal["keep", "drop", "keep-if-rare", "drop-if-precise"]


@dataclass(frozen=True)
class RowFilter:
    """Keeps the rows whose `column` holds one of `values` or, if `is_negated`, none of them."""

    column: str
    values: Sequence[str]
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.is_negated else '='}{','.join(self.values)}"


@dataclass(frozen=True)
class Layout:
    """How a log is laid out. The defaults read a file with a header, as the papers do.

    Attributes:
        names_by_role: Column names that the user chose, by role, such as `USER`.
        column_names: A name for each column by position. It replaces any header.
        default_column_names: The same, but only for a text file that has no header.
        item_pattern: A regular expression for item ids, which confirms `default_column_names`.
        member: The file to read from a zip archive of several.
        encoding: The codec of a text file.
        time_format: A `strptime` pattern, "epoch" or "spreadsheet". None infers it.
        file_order: Whether to ignore times and take the rows as ordered.
        row_filters: Conditions that every kept row satisfies.
        ties: How events with equal times are ordered. None keeps the file's order, and raises
            if that order is unlikely to be chronological.
        duplicates: What to do with a row that repeats the user, item and time of another.
            The conditional policies raise if their condition fails.
        has_rating: Whether to read a column named "rating".
        whole_seconds: Whether to truncate times to seconds.
        skip_missing: Whether to drop rows that lack a value, instead of raising.
        is_stage_optional: Whether the log may lack the column that `names_by_role` has for STAGE.
    """

    names_by_role: Mapping[str, str] = field(default_factory=dict)
    column_names: Sequence[str] = ()
    default_column_names: Sequence[str] = ()
    item_pattern: str | None = None
    member: str | None = None
    encoding: str = "utf-8"
    time_format: str | None = None
    file_order: bool = False
    row_filters: Sequence[RowFilter] = ()
    ties: TieOrder | None = "oldest-first"
    duplicates: DuplicatePolicy = "keep"
    has_rating: bool = False
    whole_seconds: bool = False
    skip_missing: bool = False
    is_stage_optional: bool = False
