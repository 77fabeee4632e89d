"""Which seeds' time and memory may be averaged and compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .measures import CPU_TIME, TIME, Measure
from .results import MethodResults

type Pair = Sequence[MethodResults]  # of length 2

_MAX_WAIT_RATIO = 1.05  # of wall time to CPU time, beyond which other work had the core
_MAX_UTILIZATION_RATIO = 1.5  # between two methods, of CPU time per wall time


@dataclass(frozen=True)
class Setup:
    """The conditions of some stages.

    Attributes:
        machines: With PyTorch's version, as another build can nearly double the peak RAM.
        precisions: Empty for a method without a network.
        is_contended: Whether other work shared the core or the GPU.
    """

    machines: tuple[str, ...]
    precisions: frozenset[str]
    is_contended: bool

    def is_compatible(self, other: "Setup", *, for_time: bool = True) -> bool:
        """Whether times, or if not `for_time` then memory peaks, compare with those of `other`."""
        return (
            len({*self.machines, *other.machines}) == 1
            and len(self.precisions | other.precisions) <= 1
            and not (for_time and (self.is_contended or other.is_contended))
        )


def get_setup(results: MethodResults) -> Setup:
    """The setup of all the scored stages of `results`."""
    stages = results.stage_records
    environments = [stage.environment for stage in stages]
    costs = [stage.cost for stage in stages if not stage.environment.gpu]
    wall, busy = sum(cost.seconds for cost in costs), sum(cost.cpu_seconds for cost in costs)
    return Setup(
        tuple(sorted({f"{e.machine}, PyTorch {e.versions['torch']}" for e in environments})),
        frozenset(filter(None, (stage.training.precision for stage in stages))),
        wall > _MAX_WAIT_RATIO * busy + 1 or any(e.shared_gpu for e in environments),
    )


def split_by_setup(results: MethodResults) -> dict[Setup, MethodResults]:
    """The finished seeds of `results`, grouped by their setup."""
    setups = {r.header.seed: get_setup(replace(results, all_records=[r])) for r in results.records}
    return {
        setup: replace(
            results,
            all_records=[r for r in results.records if setups[r.header.seed] == setup],
            excluded_seeds=[seed for seed in setups if setups[seed] != setup],
        )
        for setup in setups.values()
    }


def select_cost_seeds(results: Sequence[MethodResults]) -> list[MethodResults]:
    """Each of the finished `results` with its seeds of one setup: the usual one, if it has any."""
    splits = [split_by_setup(each) for each in results]

    def count_users(setup: Setup) -> tuple[int, int]:
        matches = [[s for key, s in split.items() if key.is_compatible(setup)] for split in splits]
        return sum(map(bool, matches)), sum(len(s.records) for match in matches for s in match)

    def rank_option(option: tuple[Setup, MethodResults]) -> tuple[int, ...]:
        (setup, seeds), usual = option, max(setups, key=count_users)
        is_alike = setup.is_compatible(usual), setup.machines == usual.machines
        return *is_alike, not setup.is_contended, -len(setup.machines), len(seeds.records)

    setups = dict.fromkeys(setup for split in splits for setup in split)
    return [max(split.items(), key=rank_option)[1] for split in splits]


def select_pair_seeds(pairs: Sequence[Pair], measure: Measure) -> tuple[list[Pair], bool]:
    """`pairs` with the seeds that count for `measure`, and whether it compares in all of them."""
    selected = [select_cost_seeds(pair) if measure.resource else pair for pair in pairs]
    return selected, all(are_costs_comparable(first, second, measure) for first, second in selected)


def are_costs_comparable(first: MethodResults, second: MethodResults, measure: Measure) -> bool:
    """Whether `measure` compares between these two results of `select_cost_seeds`.

    With several threads, contention shows only as less CPU time per wall time than the other has.
    """
    is_time = measure.resource == "time"
    if measure.resource and not get_setup(first).is_compatible(get_setup(second), for_time=is_time):
        return False
    if not (is_time and first.is_neural and second.is_neural):  # Only networks use all threads.
        return True
    low, high = sorted(CPU_TIME.compute_mean(r) / TIME.compute_mean(r) for r in (first, second))
    return high <= _MAX_UTILIZATION_RATIO * low
