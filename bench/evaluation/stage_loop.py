"""The stage loop, shared by runs, tuning trials, contract checks and the regression gate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...baselines.method import Context, Method, Settings, State, TrainingLog
from ...baselines.seeding import CONSTRUCTION, seed_global_generators
from ...datasets.staged import DatasetInfo, Stage, StagedDataset
from .profiling import Elapsed, measure_time
from .protocols import get_protocol
from .schedule import EVERY_STAGE, UpdateSchedule

type StageCallback = Callable[[Method[Any], Stage], None]


class MethodSpec(Protocol):
    """The fields of a `RunSpec` that determine how a method is trained."""

    @property
    def dataset(self) -> DatasetInfo: ...
    @property
    def method(self) -> type[Method[Any]]: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def seed(self) -> int: ...
    @property
    def schedule(self) -> UpdateSchedule: ...


@dataclass(frozen=True)
class TrainedStage:
    """A method at the end of a stage. The next iteration of the loop modifies `method`.

    Attributes:
        method: The trained instance.
        index: The stage's index.
        stage: The data of its last update.
        training: The log of the update. None if the model is stale, or is the shared base model.
        elapsed: The time of the update and the consolidation.
        schedule: When the method is updated.
    """

    method: Method[Any]
    index: int
    stage: Stage
    training: TrainingLog | None
    elapsed: Elapsed
    schedule: UpdateSchedule

    @property
    def is_stale(self) -> bool:
        """Whether the last update was at an earlier stage."""
        return self.stage.index < self.index


def create_method(spec: MethodSpec, context: Context | None = None) -> Method[Any]:
    """Return a new instance of `spec.method`. The default `context` uses the CPU."""
    seed_global_generators(spec.seed, 0, CONSTRUCTION)
    return spec.method(spec.settings, context or Context(spec.seed, spec.dataset.max_length))


def train_stages(
    spec: MethodSpec,
    dataset: StagedDataset,
    indices: Sequence[int],
    context: Context | None = None,
    *,
    load_state: Callable[[], State] | None = None,
    on_start: Callable[[int], None] | None = None,
    on_updated: StageCallback | None = None,
    consolidate_last: bool = True,
    update_last: bool = False,
) -> Iterator[TrainedStage]:
    """Train `spec.method` where `spec.schedule` says, and yield at each stage.

    No test case is read.

    Args:
        spec: The run. A method that carries no state gets a new instance for each update.
        dataset: The events.
        indices: The stage indices. They skip no update if the method carries state. A stale
            stage needs its model, from an earlier one of `indices` or from `load_state`.
        context: Passed to the method's constructor.
        load_state: Returns the state to start from. If `indices` starts at 0, that is the shared
            base model's, and it replaces the update of stage 0. Otherwise it is the method's
            state after the previous stage.
        on_start: Called with the stage index before each stage.
        on_updated: Called before `consolidate`, which may learn from the validation cases.
        consolidate_last: If False, skip `consolidate` at the last of `indices`.
        update_last: If True, the last of `indices` has an update even if it is not scheduled.
    """
    method, stage, schedule = None, None, spec.schedule
    for index in indices:
        is_stale = schedule.is_stale(index) and not (update_last and index == indices[-1])
        restore_state = load_state if method is None else None
        if method is None or not (method.carries_state or is_stale):
            method = create_method(spec, context)
        if restore_state:
            method.restore(restore_state())
        if on_start:
            on_start(index)
        if is_stale:
            if stage is None:
                assert restore_state, f"stage {index} is stale, and has no model"
                new_stages = schedule.get_new_stages(schedule.get_model_stage(index))
                stage = get_protocol(method.protocol).get_training_stage(
                    method, dataset, new_stages
                )
            yield TrainedStage(method, index, stage, None, Elapsed(), schedule)
            continue
        trained = train_stage(
            method,
            dataset,
            index,
            schedule,
            update=not (restore_state and index == 0),
            on_updated=on_updated,
            consolidate=consolidate_last or index != indices[-1],
        )
        stage = trained.stage
        yield trained


def train_stage(
    method: Method[Any],
    dataset: StagedDataset,
    index: int,
    schedule: UpdateSchedule = EVERY_STAGE,
    *,
    update: bool = True,
    on_updated: StageCallback | None = None,
    consolidate: bool = True,
) -> TrainedStage:
    """Call `update`, `on_updated` and `consolidate` of `method` at stage `index` of `dataset`.

    They receive the stages since the previous update of `schedule` as one.
    """
    new_stages = schedule.get_new_stages(index)
    stage = get_protocol(method.protocol).get_training_stage(method, dataset, new_stages)
    seed, training = method.context.seed, None
    with measure_time(method.context.device) as elapsed:
        if update:
            seed_global_generators(seed, index, "update")
            log = method.update(stage)
            training = log if isinstance(log, TrainingLog) else TrainingLog()
        if on_updated:
            on_updated(method, stage)
        if consolidate:
            seed_global_generators(seed, index, "consolidation")
            method.consolidate(stage)
    return TrainedStage(method, index, stage, training, elapsed, schedule)
