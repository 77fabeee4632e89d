"""The methods and variants that the paper compares."""

from ....baselines.registry import PAPER_METHODS
from ...analysis.variants import Changes

PROPOSED = "sa-caisr"
BASELINES = [method.name for method in PAPER_METHODS if method.name != PROPOSED]

COMPONENTS: dict[str, Changes] = {
    "neither": {"fisher": False, "infonce": False},
    "InfoNCE": {"fisher": False, "infonce": True},
    "Fisher": {"fisher": True, "infonce": False},
    "Fisher + InfoNCE": {"fisher": True, "infonce": True},
}
FISHER_UPDATES: dict[str, Changes] = {
    "neither": {"batch_fisher": False, "smooth_fisher": False},
    "Batch": {"batch_fisher": True, "smooth_fisher": False},
    "Batch + Smooth": {"batch_fisher": True, "smooth_fisher": True},
}
TOP_KS: dict[str, Changes] = {f"k = {k}": {"top_k": k} for k in (16, 32, 64, 128, 255)}
