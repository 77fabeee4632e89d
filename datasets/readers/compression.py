"""Opens a file whose suffix may name a compression format."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, cast

import pyarrow as pa

from ..errors import InputError
from .layout import Layout

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
DECOMPRESSION_ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def remove_compression_suffix(name: str) -> str:
    """Return the file name `name` without its compression suffix, if it has one."""
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in COMPRESSION_SUFFIXES else path.name


def open_binary(path: Path, member: str | None = None) -> IO[bytes]:
    """Open the decompressed content of `path`. `member` selects a file of a zip archive."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_select_zip_member(archive, member))
    if suffix == ".zst":
        return io.BufferedReader(pa.input_stream(path, "zstd"))
    opener = {".gz": gzip.GzipFile, ".bz2": bz2.BZ2File, ".xz": lzma.LZMAFile}.get(suffix)
    return cast(IO[bytes], opener(path)) if opener else path.open("rb")


def open_text(path: Path, layout: Layout) -> io.TextIOWrapper:
    """Open the decompressed content of `path` in `layout.encoding`, keeping its line endings."""
    encoding = "utf-8-sig" if codecs.lookup(layout.encoding).name == "utf-8" else layout.encoding
    return io.TextIOWrapper(open_binary(path, layout.member), encoding, newline="")


def _select_zip_member(archive: zipfile.ZipFile, member: str | None) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
    ]
    names = [name for name in names if PurePosixPath(name).name == member] or names
    if len(names) != 1:
        raise InputError(f"it holds {len(names)} files. Unpack it, and use the log's files.")
    return names[0]
