"""Selects records by dataset and method name."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ...datasets.errors import InputError
from .format import Header


@dataclass(frozen=True)
class RunFilter:
    """The runs on one of `datasets` with one of `methods`. An empty collection matches any name."""

    datasets: Collection[str] = ()
    methods: Collection[str] = ()

    def matches(self, dataset: str | None, method: str | None) -> bool:
        """Return whether a run of `method` on `dataset` is selected."""
        pairs = (dataset, self.datasets), (method, self.methods)
        return all(name in names for name, names in pairs if names)

    def check_names(self, headers: Iterable[Header]) -> None:
        """Raise `InputError` if one of `datasets` or `methods` is in none of `headers`."""
        headers = list(headers)
        for kind, names, recorded_names in [
            ("dataset", self.datasets, {header.dataset.name for header in headers}),
            ("method", self.methods, {header.method for header in headers}),
        ]:
            if unknown_names := set(names) - recorded_names:
                raise InputError(
                    f"No record has the {kind} {min(unknown_names)!r}: expected one of "
                    f"{', '.join(sorted(recorded_names)) or 'none'}."
                )
