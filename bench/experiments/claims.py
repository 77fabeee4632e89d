"""Checks the experiments' claims, and sets the verdicts out as tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from ..analysis.published import is_published_data
from ..analysis.results import ComparisonGroup
from ..analysis.verdicts import Finding, Status
from ..rendering.files import Page, format_anchor
from ..rendering.table import BoldCell, Cell, Link, Number, Table, TextCell
from .blocks import NOT_RUN, Rows, format_scope
from .experiment import Claim, Experiment, PooledClaim
from .notes import Notes, create_notes, describe_evidence

LABELS = (*get_args(Status.__value__), NOT_RUN)
_AGREEMENTS = {"reproduced": "yes", "not reproduced": "no", "inconclusive": "undecided"}
_NOT_COMPARABLE = "not comparable: the hardware, PyTorch, precision or load differs"
_RULE = (
    "A claim that some differences are all positive is reproduced if every 95% confidence interval "
    "lies above zero, and not reproduced if any difference is below zero at p < 0.05 after Holm's "
    "correction; the least favourable one is shown. A claim of a size is not reproduced if the "
    "interval falls short of it, and reproduced if the interval reaches it and lies beyond half of "
    "it; for 'up to', one interval must do so, or all fall short. All else is inconclusive. An "
    "interval covers the variance between seeds, and that between buckets of users or, for costs "
    "and forgetting, between stages."
)


@dataclass(frozen=True)
class Verdict:
    """The outcome of a claim on some data.

    Attributes:
        group: That of `finding`, unless the claim is pooled.
        reason: Why there is no `finding`.
        is_side_check: Whether the runs are not those that the claim is about.
    """

    claim: Claim | PooledClaim
    data: str
    claimed: Cell = ""
    finding: Finding | None = None
    group: ComparisonGroup | None = None
    reason: str = ""
    is_side_check: bool = False

    @property
    def status(self) -> str:
        """One of `LABELS`."""
        return self.finding.status if self.finding else NOT_RUN


def evaluate_claims(experiment: Experiment, groups: Sequence[ComparisonGroup]) -> list[Verdict]:
    """For each claim and dataset, the verdict from the first of `groups` that can give one."""
    groups = [group for group in groups if group.protocol is experiment.protocol]
    verdicts: list[Verdict] = []
    for claim in experiment.claims:
        if isinstance(claim, PooledClaim):
            verdicts += _evaluate_pooled_claim(claim, groups)
        else:
            verdicts += _evaluate_claim(claim, groups)
    return sorted(verdicts, key=lambda verdict: verdict.finding is None)


def build_tally_table(
    experiments: Sequence[Experiment], verdicts: Mapping[str, Sequence[Verdict]]
) -> Table:
    """How many of the `verdicts`, by experiment id, have each label."""
    rows: Rows = []
    for experiment in experiments:
        counts = Counter(v.status for v in verdicts[experiment.id] if not v.is_side_check)
        title = TextCell(experiment.title, link=Link(f"study-{experiment.id}"))
        rows.append([title, *(Number(counts[label], ".0f") for label in LABELS)])
    notes = create_notes({"tally": "A claim counts once for each dataset that it is about."})
    return Table("Verdicts", ["Study", *map(_create_label, LABELS)], rows, notes, name="tally")


def build_verdict_tables(
    experiment: Experiment, verdicts: Sequence[Verdict], pages: Sequence[Page] = ()
) -> list[Table]:
    """The tables of `verdicts`, of the claims that have not run, and of the side checks.

    If a report's `pages` are given, each verdict links to its evidence.
    """
    study_page = f"study-{experiment.id}"

    def create_rows(verdict: Verdict, finding: Finding) -> Iterator[list[Cell]]:
        link = _find_evidence(verdict, finding, study_page, pages) if pages else None
        label = _create_label(verdict.status, link)
        if verdict.is_side_check:
            label = TextCell(_AGREEMENTS[verdict.status], link=link)
        seed_count = Number(min(len(each.records) for each, _ in finding.evidence), ".0f")
        style = f"+{finding.style}"
        cells = {name: Number(e.value, style, e.margin) for name, e in finding.estimates.items()}
        if finding.missing_runs:
            cells[f"a verdict needs {finding.missing_runs}"] = Number(math.nan)
        for name, cell in (cells or {_NOT_COMPARABLE: Number(math.nan)}).items():
            yield [verdict.claim.text, verdict.data, label, name, verdict.claimed, cell, seed_count]

    def create_table(is_side_check: bool, extra_rows: Rows, notes: Notes) -> Table:
        found = [(v, v.finding) for v in verdicts if v.finding and v.is_side_check == is_side_check]
        rows = [row for pair in found for row in create_rows(*pair)]
        notes |= {"interval": "± is half the 95% confidence interval." * bool(rows)}
        notes |= describe_evidence(each for _, f in found if f.estimates for each in f.evidence)
        name, subject, column = "verdicts", "verdicts", "Verdict"
        if is_side_check:
            name, subject, column = "checks", "the same checks on other runs", "Agrees"
        header = ["Claim", "Data", column, "Comparison", "Claimed", "Measured", "Seeds"]
        title, name = f"{experiment.title}: {subject}", f"{name}-{experiment.id}"
        rows += extra_rows
        return Table(title, header, rows, create_notes(notes), 4, name, spread_name="margin")

    by_reason = defaultdict(list)
    for verdict in (verdict for verdict in verdicts if not verdict.finding):
        by_reason[verdict.reason].append(verdict)
    counted: Rows = []
    listed: Rows = []
    title, header = f"{experiment.title}: claims that have not run", ["Reason", "Data", "Claims"]
    missing = Table(title, header, listed, text_columns=3, name=f"claims-not-run-{experiment.id}")
    for reason, members in by_reason.items():
        data = ", ".join(dict.fromkeys(each.data for each in members))
        label = _create_label(NOT_RUN, Link(study_page, format_anchor(missing)) if pages else None)
        count = f"{len(members)} claim{'s' * (len(members) > 1)}"
        counted.append([f"{count}: {reason}", data, label, "", "", "", ""])
        cell = TextCell(reason.capitalize(), link=Link("not-run") if pages else None)
        listed.append([cell, data, "; ".join(dict.fromkeys(each.claim.text for each in members))])
    side_notes: Notes = {
        "side-checks": "Partial runs, and other data or settings, give no verdict."
    }
    tables = [
        create_table(False, counted, {"rule": _RULE}),
        missing,
        create_table(True, [], side_notes),
    ]
    return [table for table in tables if table.rows]


def _evaluate_pooled_claim(
    claim: PooledClaim, groups: Sequence[ComparisonGroup]
) -> Iterator[Verdict]:
    published = [group for group in groups if is_published_data(group.dataset)]
    finding = claim.check([group for group in published if group.dataset.name in claim.datasets])
    if finding and not all(each.is_reproduction for each, _ in finding.evidence):
        finding = None
    yield Verdict(claim, claim.scope, claim.claimed, finding, reason="a dataset is incomplete")
    side = claim.check(groups)
    if side and not all(each.is_reproduction for each, _ in side.evidence):
        yield Verdict(claim, "all the data that has run", claim.claimed, side, is_side_check=True)


def _evaluate_claim(declared: Claim, groups: Sequence[ComparisonGroup]) -> Iterator[Verdict]:
    started = {group.dataset.name for group in groups if group.finished}
    reasons = {
        name: "a method or variant is missing" if name in started else "no run on this data"
        for name in declared.datasets
    }
    checked_labels = set()
    for group in groups:
        if group.label in checked_labels or not (finding := declared.check(group)):
            continue
        checked_labels.add(group.label)
        claim, dataset, data = declared, group.dataset, group.label
        if declared.converse and all(each.value < 0 for each in finding.estimates.values()):
            claim, finding = declared.converse, declared.converse.check(group) or finding
        results = [each for each, _ in finding.evidence]
        if is_reproduction := dataset.name in reasons and all(r.is_reproduction for r in results):
            del reasons[dataset.name]
        else:
            if dataset.name in reasons:
                reasons[dataset.name] = "only partial or altered runs"
            data += ", imported" * (dataset.origin == "imported")
            data += format_scope(group, results[0].stages)
            data += ", changed settings" * any(each.has_custom_settings for each in results)
        claimed = claim.get_claimed(dataset.name)
        yield Verdict(claim, data, claimed, finding, group, is_side_check=not is_reproduction)
    yield from (Verdict(declared, name, reason=reason) for name, reason in reasons.items())


def _create_label(status: str, link: Link | None = None) -> TextCell:
    return BoldCell(status, link=link, css_class=f"verdict {status.replace(' ', '-')}")


def _find_evidence(
    verdict: Verdict, finding: Finding, study_page: str, pages: Sequence[Page]
) -> Link:
    """The block that shows the runs of `finding`, or else the page on which it would be."""
    page_name, name = study_page, verdict.claim.evidence
    if verdict.group:
        group = replace(verdict.group, stages=finding.evidence[0][0].stages)
        page_name, name = group.page_name, f"{name}-{group.slug}"
    blocks = (block for page in pages if page.name == page_name for block in page.blocks)
    return Link(page_name, next((format_anchor(b) for b in blocks if b.name == name), ""))
