"""Turns a trained stage into its ranks and its record: test metrics, probes and costs."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from ...baselines.full_ranking import UNRANKED
from ...baselines.hardware import release_free_memory
from ...baselines.method import Method, TrainingLog
from ...datasets.staged import StagedDataset
from ..storage.format import Cost, StageRecord
from ..storage.ranks import CaseRanks, compute_ranks_digest
from .case_ranks import build_case_ranks, rank_known_cases
from .environment import describe_environment
from .metrics import compute_case_metrics, compute_means, compute_metrics, sum_by_user_bucket
from .profiling import MEGABYTE, get_gpu_peak_mb, measure_peak_rss, measure_time
from .protocols import get_protocol
from .slices import SLICINGS
from .stage_loop import TrainedStage, train_stage


class StageResult(NamedTuple):
    """A stage's `record`, and the `ranks` that it summarizes."""

    record: StageRecord
    ranks: CaseRanks


def run_stage(method: Method[Any], dataset: StagedDataset, index: int) -> StageRecord:
    """Train the instance `method` on stage `index` of `dataset`, and evaluate it."""
    return evaluate_stage(train_stage(method, dataset, index), dataset).record


def evaluate_stage(trained: TrainedStage, dataset: StagedDataset) -> StageResult:
    """Rank the test cases that `dataset` has for `trained`, and run the protocol's probes."""
    method, stage, device = trained.method, trained.stage, trained.method.context.device
    protocol = get_protocol(method.protocol)
    test_cases = protocol.get_test_cases(dataset, trained.index)
    release_free_memory()
    method.context.report("testing")
    with measure_time(device) as test_time:
        if trained.is_stale:
            ranking = rank_known_cases(method, test_cases, stage.items)
        else:
            ranking = method.rank_test_cases(test_cases, stage.items)
    with measure_time(device) as probe_time:
        known_cases = test_cases.filter_known_items(stage.items) if trained.is_stale else test_cases
        probes = protocol.run_probes(method, dataset, stage, known_cases)

    catalogue = protocol.describe_catalogue(dataset, trained.index, test_cases)
    ranks = build_case_ranks(
        trained.index, test_cases, ranking, catalogue.event_counts, catalogue.item_ages
    )
    case_metrics, peak_rss = compute_case_metrics(ranking.ranks), measure_peak_rss()
    record = StageRecord(
        stage=trained.index,
        items=stage.items,
        train_cases=0 if trained.is_stale else len(stage.train),
        test_cases=len(test_cases),
        metrics=compute_means(case_metrics),
        training=trained.training or TrainingLog(),
        cost=Cost(
            seconds=trained.elapsed.seconds,
            cpu_seconds=trained.elapsed.cpu_seconds,
            test_seconds=test_time.seconds,
            probe_seconds=probe_time.seconds,
            peak_rss_mb=peak_rss.megabytes,
            peak_rss_source=peak_rss.source,
            gpu_peak_mb=get_gpu_peak_mb(device),
            state_mb=_measure_state_mb(trained, dataset),
        ),
        buckets=sum_by_user_bucket(case_metrics, test_cases.users),
        forgetting=probes.forgetting,
        robustness=probes.robustness,
        sampled=probes.sampled,
        categories=probes.categories,
        environment=describe_environment(device),
        finished=datetime.now(UTC),
        is_stale=trained.is_stale,
        unranked_cases=int((ranking.ranks == UNRANKED).sum()),
        ranks_digest=compute_ranks_digest(ranks),
        unseen_metrics=compute_metrics(ranking.unseen_ranks),
        slices={name: dict(each.summarize_slices(ranks)) for name, each in SLICINGS.items()},
        coverage=ranking.covered_item_count / len(catalogue.event_counts),
        cold_start_share=catalogue.cold_start_share,
    )
    return StageResult(record, ranks)


def extend_base_record(
    trained: TrainedStage, dataset: StagedDataset, base: StageRecord
) -> StageRecord:
    """Return `base`, the shared base model's record, plus the cost of consolidating `trained`."""
    costs = {
        "seconds": base.cost.seconds + trained.elapsed.seconds,
        "cpu_seconds": base.cost.cpu_seconds + trained.elapsed.cpu_seconds,
        "state_mb": _measure_state_mb(trained, dataset),
    }
    peak_rss = measure_peak_rss()
    memory = {"peak_rss_mb": peak_rss.megabytes, "peak_rss_source": peak_rss.source}
    changes = costs | memory if peak_rss.megabytes > base.cost.peak_rss_mb else costs
    cost = base.cost.model_copy(update=changes)
    return base.model_copy(update={"cost": cost, "shared_base": True})


def _measure_state_mb(trained: TrainedStage, dataset: StagedDataset) -> float | None:
    """The size of the method's state, and of the past stages that its next update trains on."""
    method, schedule = trained.method, trained.schedule
    if not method.resumable:
        return None
    new_stages = schedule.get_new_stages(
        schedule.get_model_stage(trained.index) + schedule.interval
    )
    first_index = method.get_training_stages(method.settings, new_stages).start
    past_indices = range(first_index, new_stages.start)
    past_stages = (dataset.get_stage(index, method.context.seed) for index in past_indices)
    history_bytes = sum(stage.train.prefixes.events.nbytes for stage in past_stages)
    return (history_bytes + sum(tensor.nbytes for tensor in method.state().values())) / MEGABYTE
