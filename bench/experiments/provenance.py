"""The data, hardware and code behind a report's runs."""

from collections import defaultdict
from collections.abc import Sequence

from ..analysis.results import ComparisonGroup
from ..rendering.table import Table
from ..storage.format import Header, StageRecord


def build_provenance_tables(groups: Sequence[ComparisonGroup]) -> list[Table]:
    """The data of `groups`, and the hardware and code of each seed."""
    datasets, runs = {}, []
    for group in groups:
        dataset, labels = group.dataset, defaultdict[tuple[str, ...], list[str]](list)
        recipe = ", ".join(f"{key}: {value}" for key, value in dataset.recipe.items())
        datasets[group.label] = [group.label, dataset.origin, recipe, dataset.content_hash[:16]]
        for each in group.results:
            seeds = defaultdict(set)
            for record in each.all_records:
                for stage in record.stages.values():
                    seeds[_format_conditions(record.header, stage)].add(record.header.seed)
            for conditions, numbers in seeds.items():
                labels[", ".join(map(str, sorted(numbers))), *conditions].append(each.label)
        runs += [[group.label, ", ".join(names), *shared] for shared, names in labels.items()]
    data_header = ["Dataset", "Origin", "Recipe", "Content hash"]
    runs_header = ["Dataset", "Methods", "Seeds", "Hardware", "Precision", "Code"]
    return [
        Table("Data", data_header, [*datasets.values()], text_columns=4, name="provenance-data"),
        Table("Runs", runs_header, runs, text_columns=6, name="provenance-runs"),
    ]


def _format_conditions(header: Header, stage: StageRecord) -> tuple[str, str, str]:
    environment = stage.environment
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions.items())
    code = f"{environment.commit or 'unknown commit'} ({versions})"
    code += f", method file {header.source}" if header.source else ""
    code += f", backbone file {header.backbone_source}" if header.backbone_source else ""
    machine = environment.machine + ", shared" * environment.shared_gpu
    return machine, stage.training.precision or "", code
