"""What an experiment declares: its runs, its tables and figures, and its claims."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...baselines.registry import MethodType
from ...datasets.declarations import PAPER_DATASETS
from ..analysis.measures import Measure
from ..analysis.results import ComparisonGroup, MethodResults
from ..analysis.variants import Changes
from ..analysis.verdicts import Finding, KeyPair, check_superiority
from ..evaluation.protocols import INCREMENTAL_PROTOCOL, EvaluationProtocol
from ..rendering.files import Block
from ..rendering.table import Cell, TextCell

type Check = Callable[[ComparisonGroup], Finding | None]
type Selector = Callable[[ComparisonGroup], Mapping[str, MethodResults]]


@dataclass(frozen=True)
class RunGrid:
    """The product of methods, datasets and variants. Several variants make a sweep.

    Attributes:
        datasets: The defaults, which `--dataset` replaces.
        accepts_plugins: Whether `--method` may add a user's method.
        is_demo_only: Whether it runs only with `--demo`.
        demo_epochs: Replaces the default of `max_epochs` on the demo dataset.
    """

    methods: Sequence[str]
    datasets: Sequence[str] = PAPER_DATASETS
    variants: Sequence[Changes] = ({},)
    accepts_plugins: bool = False
    is_demo_only: bool = False
    demo_epochs: int | None = None

    def has_method(self, method: MethodType) -> bool:
        """Whether `method` may run in this grid."""
        return self.accepts_plugins if method.source else method.name in self.methods


@dataclass(frozen=True)
class Artifact:
    """Some tables or figures, and the runs that they need.

    Attributes:
        target: The argument of `isrbench reproduce` that makes it. If None, only reports have it.
        build: Makes its blocks for one group of `protocol`.
        summarize: Makes its blocks that span all the groups.
        is_headline: Whether a report repeats it over the updates that all methods share.
        is_general: Whether it needs no paper, so that a report on a user's runs has it too.
        reads_store: Whether `reproduce` gives it all stored records, not only those of `grids`.
        required_column: The optional column that a dataset must have for it.
    """

    target: str | None
    build: Callable[[ComparisonGroup], Sequence[Block]]
    grids: Sequence[RunGrid] = ()
    protocol: EvaluationProtocol = INCREMENTAL_PROTOCOL
    summarize: Callable[[Sequence[ComparisonGroup]], Sequence[Block]] = lambda groups: []
    is_headline: bool = False
    is_general: bool = False
    reads_store: bool = False
    required_column: str | None = None


def create_superiority_check(
    keys: Sequence[KeyPair], measures: Sequence[Measure], select: Selector = lambda g: g.by_method
) -> Check:
    """`check_superiority` on the results that `select` finds, by default under method names."""
    return lambda group: check_superiority(select(group), keys, measures)


@dataclass(frozen=True)
class Claim:
    """A statement about each of `datasets`.

    Attributes:
        check: Returns None if the runs that it needs are missing.
        evidence: The name of the table or figure that shows those runs, without the dataset.
        get_claimed: The claimed value on the named dataset.
        converse: For a two-sided question, the claim that replaces it if its estimate is negative.
    """

    id: str
    text: str
    check: Check
    evidence: str
    datasets: Sequence[str] = PAPER_DATASETS
    get_claimed: Callable[[str], Cell] = lambda dataset: TextCell("> 0", 0)
    converse: "Claim | None" = None


@dataclass(frozen=True)
class PooledClaim:
    """A statement about all of a paper's datasets together, which `scope` describes.

    Its `evidence` is the name of a table on the study's page. For the verdict, `check` gets the
    groups of `datasets`. For a side check, it gets all the groups.
    """

    id: str
    text: str
    check: Callable[[Sequence[ComparisonGroup]], Finding | None]
    evidence: str
    scope: str
    claimed: Cell
    datasets: Sequence[str] = PAPER_DATASETS


@dataclass(frozen=True)
class Experiment:
    """One study.

    Attributes:
        id: Its page is `study-{id}`, and its verdicts are the table `verdicts-{id}`.
        title: The title of that page.
        protocol: That of the groups on which its claims are checked.
        expected_methods: In a report, each reads "not run" on a dataset that lacks it.
        is_paper: Whether its claims are published. If not, its target also prints the verdicts.
        tuned_keys: By method, settings whose variants are kept out of the main tables.
    """

    id: str
    title: str
    artifacts: Sequence[Artifact]
    claims: Sequence[Claim | PooledClaim] = ()
    protocol: EvaluationProtocol = INCREMENTAL_PROTOCOL
    expected_methods: Sequence[MethodType] = ()
    is_paper: bool = False
    tuned_keys: Mapping[str, Collection[str]] = field(default_factory=dict)
