"""The stage files that ADER's authors cut from DIGINETICA and YOOCHOOSE."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..columns import ITEM, STAGE, USER
from ..preprocessing.splits import ADER_STAGE_COUNT
from .source_file import SourceFile

BASE_URL = (
    "https://raw.githubusercontent.com/doublemul/ADER/348fc2128bceb6bb3f3d8dd25ec8bbbae831af94/data"
)


def list_stage_files(dataset: str) -> list[SourceFile]:
    """Return the stage files of `dataset`, which is "diginetica" or "yoochoose"."""
    lines = Path(__file__).with_name("ader.sha256").read_text().splitlines()
    checksums = {name: checksum for checksum, name in map(str.split, lines)}
    names = (f"period_{stage}.txt" for stage in range(ADER_STAGE_COUNT))
    return [
        SourceFile(
            dataset,
            name,
            [f"{BASE_URL}/{dataset.upper()}/{name}"],
            checksums[f"{dataset}/{name}"],
            has_unique_name=False,
        )
        for name in names
    ]


def read_stages(paths: Sequence[Path]) -> pd.DataFrame:
    """Read one stage from each of `paths`. Lines are `session item`, in chronological order."""
    stages = [
        pd.read_csv(path, sep=" ", names=[USER, ITEM], dtype="str").assign(**{STAGE: stage})
        for stage, path in enumerate(paths)
    ]
    return pd.concat(stages, ignore_index=True)
