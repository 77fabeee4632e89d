"""Sequential rules (Ludewig and Jannach, 2018): which items have followed the last one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse

from ...datasets.cases import Prefixes
from ...datasets.staged import Stage
from ..method import Context, Range, Settings, State
from .cooccurrence import count_pairs
from .sparse_method import SparseMethod
from .sparse_rows import convert_to_float32, get_matrix_state, restore_matrix


class SequentialRulesSettings(Settings):
    """An item d ≤ `max_distance` events after another adds d ** -`distance_exponent` to a rule."""

    max_distance: PositiveInt = 20
    distance_exponent: NonNegativeFloat = 2.0


class SequentialRules(SparseMethod[SequentialRulesSettings]):
    """Scores an item by the weight of the rule from the prefix's last item to it."""

    name = "sr"
    label = "SR"
    settings_type = SequentialRulesSettings
    dataset_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "yoochoose": {"max_distance": 8, "distance_exponent": 1.0}
    }
    search_space: ClassVar[Mapping[str, Range]] = {
        "max_distance": Range(1, 30),
        "distance_exponent": Range(0, 3),
    }

    def __init__(self, settings: SequentialRulesSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.rules = sparse.csr_array((0, 0))  # earlier item by later item

    def update(self, stage: Stage) -> None:
        cases = replace(stage.train, prefixes=stage.train.prefixes.last(self.settings.max_distance))
        self.rules.resize((stage.items, stage.items))  # type: ignore[arg-type]
        new_rules = count_pairs(cases, stage.items, self.settings.distance_exponent)
        self.rules = (self.rules + new_rules).tocsr()

    def compute_sparse_scores(self, prefixes: Prefixes) -> sparse.csr_array:
        return convert_to_float32(self.rules[prefixes.events[prefixes.ends - 1]])

    def state(self) -> State:
        return get_matrix_state(self.rules)

    def restore(self, state: State) -> None:
        self.rules = restore_matrix(state)
