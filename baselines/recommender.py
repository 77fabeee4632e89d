"""Next-item recommendations from a saved model, with the user's own ids."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..datasets.cases import IntArray, Prefixes
from ..datasets.columns import ITEM, TIME, USER
from ..datasets.errors import InputError
from .backbone_scorer import BackboneScorer
from .hardware import choose_device
from .method import Method
from .model_format import ModelManifest, read_manifest, read_model_file
from .model_loading import restore_method
from .ranking import Scorer, compute_checked_scores, get_chunk_size
from .recommendations import Recommendations
from .top_items import select_top_items
from .training.neural import NeuralMethod

if TYPE_CHECKING:
    from ..datasets.import_options import LogLike, ReadOptions

DEFAULT_TOP_K = 20
_UNKNOWN_INDEX = -1
# Under 32 MB: glibc maps a larger block anew each time, which costs a page fault for every 4 kB.
_SCORES_PER_CHUNK = 7_000_000


class Recommender:
    """A trained model. Create one with `load`.

    Attributes:
        manifest: How the model was trained.
        method: The trained method, which scores item indices.
        item_ids: The raw id of each item index.
    """

    def __init__(
        self, manifest: ModelManifest, method: Method[Any], item_ids: Sequence[str]
    ) -> None:
        self.manifest, self.method = manifest, method
        self.item_ids: NDArray[np.object_] = np.array(item_ids, object)
        self._item_indices = {item_id: index for index, item_id in enumerate(item_ids)}
        self._score: Scorer = method.score
        if manifest.is_backbone_only and isinstance(method, NeuralMethod):
            self._score = BackboneScorer(method.model)

    @classmethod
    def load(
        cls,
        directory: str | Path,
        *,
        trust_code: bool = False,
        device: Literal["auto", "cpu", "cuda"] = "cpu",
    ) -> Self:
        """Load the model that `isrbench fit` saved.

        Args:
            directory: The model directory.
            trust_code: Whether to execute a user's method or backbone that the model needs.
            device: Where to score.

        Raises:
            InputError: If the directory is damaged, or needs `trust_code`.
        """
        manifest = read_manifest(path := Path(directory))
        method = restore_method(path, manifest, choose_device(device), trust_code=trust_code)
        return cls(manifest, method, json.loads(read_model_file(path, manifest.items_file)))

    @property
    def requires_times(self) -> bool:
        """Whether the model reads the events' times, so that only `recommend_log` applies."""
        return self.method.requires_times(self.method.settings)

    def recommend[UserT: Hashable](
        self,
        sessions: Mapping[UserT, Iterable[str | int]],
        top_k: int = DEFAULT_TOP_K,
        *,
        exclude_seen: bool = False,
    ) -> Recommendations[UserT]:
        """Recommend the next items for each of `sessions`. Unknown items are skipped and counted.

        Args:
            sessions: Maps a user's id to raw item ids, oldest first. 7 is the same id as "7".
            top_k: The maximum number of items for each user.
            exclude_seen: Whether to leave out the items of the user's session.
        """
        if not isinstance(sessions, Mapping):
            raise InputError(
                f"sessions must be a mapping such as {{'user': ['item']}}, not a "
                f"{type(sessions).__name__}. `recommend_log` takes a DataFrame or a file."
            )
        if self.requires_times:
            raise InputError("This model needs timestamps: pass a log to `recommend_log`.")
        item_ids: list[str] = []
        ends = [0]
        for user, items in sessions.items():
            if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
                raise InputError(f"sessions[{user!r}] must be a list of item ids, not {items!r}.")
            item_ids += map(_normalize_item_id, items)
            ends.append(len(item_ids))
        lengths = np.diff(ends)
        return self._recommend_events(list(sessions), item_ids, lengths, None, top_k, exclude_seen)

    def recommend_log(
        self,
        log: LogLike,
        top_k: int = DEFAULT_TOP_K,
        *,
        exclude_seen: bool = False,
        **read_options: Unpack[ReadOptions],
    ) -> Recommendations[str]:
        """Recommend the next items for each user of `log`, as `isrbench recommend` does.

        If the dataset was split by a session gap, each user's last session is scored.

        Args:
            log: A DataFrame, or one or more paths of files and of directories.
            top_k: The maximum number of items for each user.
            exclude_seen: Whether to leave out every item that the user has in `log`.
            **read_options: How to read `log`: see `ReadOptions`.
        """
        from ..datasets.log_reading import read_log  # it imports pandas

        events = read_log(log, **read_options)
        if self.requires_times and TIME not in events:
            raise InputError("This model needs timestamps, and the log is read without them.")
        user_indices, users = events[USER].factorize()
        events = events.take(np.argsort(user_indices, kind="stable"))
        times = events[TIME].to_numpy("M8[us]").view(np.int64) if TIME in events else None
        user_ids: list[str] = np.asarray(users).tolist()
        item_ids, lengths = events[ITEM].tolist(), np.bincount(user_indices)
        return self._recommend_events(user_ids, item_ids, lengths, times, top_k, exclude_seen)

    def _recommend_events[UserT: Hashable](
        self,
        users: Sequence[UserT],
        item_ids: Sequence[str],
        lengths: IntArray,
        times: IntArray | None,
        top_k: int,
        exclude_seen: bool,
    ) -> Recommendations[UserT]:
        """`item_ids` and `times` hold the events of `users` in turn, `lengths` of them for each."""
        if isinstance(top_k, bool) or not isinstance(top_k, int | np.integer) or top_k < 1:
            raise InputError(f"top_k must be a positive integer, not {top_k!r}.")
        indices = [self._item_indices.get(item_id, _UNKNOWN_INDEX) for item_id in item_ids]
        histories = Prefixes.from_lengths(np.array(indices, np.int64), lengths, times)
        is_known = histories.events != _UNKNOWN_INDEX
        unknown_items = Counter(item_ids[index] for index in np.flatnonzero(~is_known).tolist())
        seen = _select_events(histories, is_known)
        # A sequence of `max_length` events includes its target, so no model trains on more.
        prefixes = _select_events(self._select_last_sessions(histories), is_known).last(
            self.manifest.max_length - 1
        )

        item_count, scored_rows = len(self.item_ids), np.flatnonzero(prefixes.lengths)
        shape = len(users), min(top_k, item_count)
        top_scores, top_indices = np.full(shape, -np.inf), np.zeros(shape, np.int64)
        chunk_size = get_chunk_size(item_count, _SCORES_PER_CHUNK)
        for start in range(0, len(scored_rows), chunk_size):
            rows = scored_rows[start : start + chunk_size]
            scores = compute_checked_scores(self._score, prefixes[rows], item_count)
            if exclude_seen:
                scores = _mask_items(scores, seen[rows])
            top_scores[rows], top_indices[rows] = (
                tensor.cpu().numpy() for tensor in select_top_items(scores, shape[1])
            )
        skipped_users = [users[row] for row in np.flatnonzero(prefixes.lengths == 0).tolist()]
        return Recommendations(
            users, self.item_ids[top_indices], top_scores, unknown_items, skipped_users
        )

    def _select_last_sessions(self, histories: Prefixes) -> Prefixes:
        if (gap := self.manifest.session_gap) is None or histories.times is None:
            return histories
        is_start = np.diff(histories.times.view("M8[us]")) > np.timedelta64(gap)
        session_starts = np.append(0, np.flatnonzero(is_start) + 1)
        last_starts = session_starts[np.searchsorted(session_starts, histories.ends) - 1]
        starts = np.maximum(last_starts, histories.starts)
        return Prefixes(histories.events, starts, histories.ends - starts, histories.times)


def _normalize_item_id(item_id: object) -> str:
    """Return `item_id` as an import stores it: trimmed text in Unicode's composed form."""
    if isinstance(item_id, str):
        return unicodedata.normalize("NFC", item_id.strip())
    if isinstance(item_id, int | Integral) and not isinstance(item_id, bool):
        return str(item_id)
    raise InputError(f"Invalid item id {item_id!r}: expected text or an integer.")


def _select_events(prefixes: Prefixes, is_kept: NDArray[np.bool_]) -> Prefixes:
    """Remove the events where `is_kept`, which is parallel to `prefixes.events`, is False."""
    kept_counts = np.cumulative_sum(is_kept, include_initial=True)
    starts = kept_counts[prefixes.starts]
    times = None if prefixes.times is None else prefixes.times[is_kept]
    return Prefixes(prefixes.events[is_kept], starts, kept_counts[prefixes.ends] - starts, times)


def _mask_items(scores: Tensor, seen: Prefixes) -> Tensor:
    """Return `scores` with -inf at each row's `seen` items."""
    rows = np.repeat(np.arange(len(seen)), seen.lengths)
    items = seen.events[seen.get_event_indices()]
    scores = scores.clone(memory_format=torch.contiguous_format)  # it may view the method's state
    scores[torch.from_numpy(rows), torch.from_numpy(items)] = -np.inf
    return scores
