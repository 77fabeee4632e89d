"""HTTP downloads that resume after an interruption and are verified before they are stored."""

import hashlib
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import requests
import urllib3
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from ..files import write_atomically

TIMEOUT_SECONDS = 30
RETRY_DELAY_SECONDS = 1
MAX_FAILED_ATTEMPTS = 3  # an attempt that extends a resumable transfer does not count
BLOCK_SIZE = 2**16


class DownloadError(Exception):
    """A download failed. The message is a short cause, such as "HTTP 403"."""


def download_file(url: str, path: Path, sha256: str | None) -> None:
    """Store the body of `url` at `path`, if it has the checksum `sha256`.

    If the server accepts ranges, an incomplete body stays in a hidden file for the next call.
    """
    partial_path = path.with_name(f".{path.name}.partial")
    with write_atomically(path) as temporary_path:
        with suppress(FileNotFoundError):
            partial_path.rename(temporary_path)  # so that no two processes append to one file
        try:
            _download_with_retries(url, temporary_path, sha256)
        except BaseException:
            with suppress(FileNotFoundError):
                temporary_path.rename(partial_path)
            raise


def _download_with_retries(url: str, path: Path, sha256: str | None) -> None:
    failure_count = largest_size = 0
    while True:
        try:
            _download_remainder(url, path)
            _verify_download(path, sha256)
            return
        except DownloadError:
            failure_count += _get_size(path) <= largest_size
            largest_size = max(largest_size, _get_size(path))
            if failure_count == MAX_FAILED_ATTEMPTS:
                raise
        time.sleep(RETRY_DELAY_SECONDS)


def _download_remainder(url: str, path: Path) -> None:
    offset = _get_size(path)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # no bytes remain
            if not response.ok:
                raise DownloadError(f"HTTP {response.status_code}")
            _write_body(response, path, url.rpartition("/")[2])
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise DownloadError(type(error).__name__) from error


def _write_body(response: requests.Response, path: Path, name: str) -> None:
    is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
    # Some servers label a .gz file "Content-Encoding: gzip". Its checksum covers the gzip bytes.
    is_encoded = "Content-Encoding" in response.headers and not name.endswith(".gz")
    accepts_ranges = is_resumed or response.headers.get("Accept-Ranges") == "bytes"
    offset = _get_size(path) if is_resumed else 0
    length = None if is_encoded else response.raw.length_remaining
    columns = TextColumn(name, markup=False), BarColumn(), DownloadColumn()
    try:
        with (
            path.open("ab" if is_resumed else "wb") as file,
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            task = progress.add_task("", completed=offset, total=length and offset + length)
            for block in response.raw.stream(BLOCK_SIZE, decode_content=is_encoded):
                progress.advance(task, file.write(block))
    except BaseException:
        if is_encoded or not accepts_ranges:  # a range counts encoded bytes
            path.unlink(missing_ok=True)
        raise


def _verify_download(path: Path, sha256: str | None) -> None:
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if sha256 and actual != sha256:
        path.unlink()
        raise DownloadError("wrong checksum")


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
