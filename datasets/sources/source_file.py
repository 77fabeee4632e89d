"""Finds a dataset's source file in the mirror or the cache, or downloads it, and verifies it."""

import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ..errors import InputError
from ..readers.compression import (
    COMPRESSION_SUFFIXES,
    DECOMPRESSION_ERRORS,
    open_binary,
    remove_compression_suffix,
)
from ..store import get_data_directory
from .download import DownloadError, download_file


@dataclass(frozen=True)
class SourceFile:
    """A file, or a directory of parts, as a dataset's owners publish it.

    Attributes:
        directory: Its directory within the mirror and within the cache.
        name: Its published name.
        urls: Addresses to try in order. Empty if the user must download it manually.
        sha256: Checksum of the published file.
        member: The file to read, if this is an archive of several.
        member_sha256: Checksum of `member`.
        has_unique_name: Whether it may also be at the top level of the mirror.
        alternative_names: Other names under which the same rows are accepted.
    """

    directory: str
    name: str
    urls: Sequence[str] = ()
    sha256: str | None = None
    member: str | None = None
    member_sha256: str | None = None
    has_unique_name: bool = True
    alternative_names: Sequence[str] = ()

    @property
    def cache_path(self) -> Path:
        """Where a download is stored."""
        return get_data_directory() / "raw" / self.directory / self.name

    @property
    def unpacked_name(self) -> str:
        """The name of the file's decompressed content."""
        return self.member or remove_compression_suffix(self.name)

    def get_checksum(self, path: Path) -> str | None:
        """Return the SHA-256 of the published file, or of the unpacked content of `path`."""
        is_uncompressed = self.name == self.unpacked_name
        return self.sha256 if path.name == self.name or is_uncompressed else self.member_sha256


def find_source_file(file: SourceFile) -> Path | None:
    """Return a local copy of `file`: as published, unpacked, or compressed in another format."""
    mirror = os.environ.get("ISRBENCH_MIRROR")
    subdirectories = [file.directory, ""] if file.has_unique_name else [file.directory]
    directories = [Path(mirror).expanduser() / name for name in subdirectories] if mirror else []
    unpacked_names = [file.unpacked_name + suffix for suffix in ("", *COMPRESSION_SUFFIXES)]
    paths = (
        directory / name
        for directory in [*directories, file.cache_path.parent]
        for name in [file.name, *unpacked_names, *file.alternative_names]
    )
    return next(filter(Path.is_file if file.sha256 else Path.exists, paths), None)


def fetch_source_file(file: SourceFile) -> Path:
    """Return a verified local copy of `file`, downloading it if there is none."""
    if path := find_source_file(file):
        _verify_checksum(file, path)
        return path
    cause = f"{file.name} must be downloaded manually from its owners."
    for url in file.urls:
        try:
            download_file(url, file.cache_path, file.sha256)
        except DownloadError as error:
            cause = f"Could not download {url} ({error})."
        else:
            return file.cache_path
    raise InputError(
        f"{cause} Save it as {file.cache_path}, or as {file.directory}/{file.name} in the "
        "directory that ISRBENCH_MIRROR names."
    )


def _verify_checksum(file: SourceFile, path: Path) -> None:
    if not (expected := file.get_checksum(path)):
        return
    is_as_published = path.name == file.name
    try:
        with path.open("rb") if is_as_published else open_binary(path, file.member) as stream:
            digest = hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256")
    except (*DECOMPRESSION_ERRORS, InputError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if digest.hexdigest() != expected:
        raise InputError(
            f"{path} is not the expected file: its SHA-256 should be {expected}. "
            f"Move it away, or replace it with {file.urls[0]}."
        )
