"""Downloads, against the test's own server on the loopback address."""

import gzip
import hashlib
import json
import os
import stat
import threading
import zipfile
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from isrbench.datasets.declarations import DATASETS
from isrbench.datasets.errors import InputError
from isrbench.datasets.registry import fetch_dataset, get_dataset_status
from isrbench.datasets.sources.source_file import SourceFile, fetch_source_file
from isrbench.datasets.store import (
    get_data_directory,
    get_prepared_path,
    read_dataset,
    read_raw_ids,
)

BODY = np.random.default_rng(0).bytes(4000)
SHA256 = hashlib.sha256(BODY).hexdigest()
RANGES = {"Accept-Ranges": "bytes"}


@dataclass
class Response:
    status: int = 200
    body: bytes = BODY
    headers: dict = field(default_factory=dict)
    byte_limit: int | None = None  # the connection closes after this many bytes


COMPLETE, TRUNCATED = Response(), Response(byte_limit=100)
FORBIDDEN, HTML_PAGE = Response(403, b""), Response(body=b"<html>Sign in</html>")
INTERRUPTED = Response(headers=RANGES, byte_limit=900)


@pytest.fixture
def server(monkeypatch):
    """Sends `server.responses` in order, repeats the last, and logs each request's offset."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            response = http.responses[min(len(http.offsets), len(http.responses) - 1)]
            offset = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
            http.offsets.append(offset)
            status, body = response.status, response.body
            if offset and "Accept-Ranges" in response.headers:
                status, body = 206 if offset < len(body) else 416, body[offset:]
            self.send_response(status)
            for name, value in (response.headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: response.byte_limit])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("isrbench.datasets.sources.download.RETRY_DELAY_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.offsets, http.responses = [], [COMPLETE]
        http.url = f"http://127.0.0.1:{http.server_port}/log.txt"
        http.file = SourceFile("set", "log.txt", [http.url], SHA256)
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def empty_mirror(monkeypatch):
    monkeypatch.setenv("ISRBENCH_MIRROR", "mirror")
    Path("mirror/set").mkdir(parents=True)
    return Path("mirror")


def list_cached_files():
    return [path for path in get_data_directory().rglob("*") if path.is_file()]


def test_a_download_is_retried_and_then_cached(server):
    server.responses = [TRUNCATED, FORBIDDEN, COMPLETE]
    for _ in range(2):
        assert fetch_source_file(server.file).read_bytes() == BODY
    assert server.offsets == [0, 0, 0]


def test_a_second_url_is_tried(server):
    server.responses = [FORBIDDEN] * 3 + [COMPLETE]
    file = SourceFile("set", "log.txt", [server.url] * 2, SHA256)
    assert fetch_source_file(file).read_bytes() == BODY


@pytest.mark.parametrize(
    ("response", "cause"),
    [(FORBIDDEN, "HTTP 403"), (HTML_PAGE, "wrong checksum"), (TRUNCATED, "Error")],
)
def test_a_failed_download_caches_nothing_and_names_the_manual_path(server, response, cause):
    server.responses = [response]
    with pytest.raises(InputError, match=rf"{cause}.*raw/set/log\.txt.*ISRBENCH_MIRROR"):
        fetch_source_file(server.file)
    assert list_cached_files() == []


def test_an_interrupted_transfer_resumes_while_it_advances(server):
    server.responses = [INTERRUPTED]
    assert fetch_source_file(server.file).read_bytes() == BODY
    assert server.offsets == [0, 900, 1800, 2700, 3600]


def test_a_later_call_resumes_the_transfer(server):
    server.responses = [INTERRUPTED, *[FORBIDDEN] * 3, Response(headers=RANGES)]
    with pytest.raises(InputError, match="HTTP 403"):
        fetch_source_file(server.file)
    assert not server.file.cache_path.exists()
    assert fetch_source_file(server.file).read_bytes() == BODY
    assert server.offsets == [0, 900, 900, 900, 900]
    assert list_cached_files() == [server.file.cache_path]


@pytest.mark.parametrize(
    ("responses", "expected_offsets"),
    [
        ([INTERRUPTED, COMPLETE], [0, 900]),  # the server ignores the range
        ([Response(200, bytes(4000), RANGES, 900), Response(headers=RANGES)], [0, 900, 0]),
        ([Response(200, bytes(9000), RANGES, 5000), Response(headers=RANGES)], [0, 5000, 0]),
    ],
)
def test_an_unusable_partial_body_is_replaced(server, responses, expected_offsets):
    server.responses = responses
    assert fetch_source_file(server.file).read_bytes() == BODY
    assert server.offsets == expected_offsets


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_content_encoding_gzip_gives_the_published_bytes(server, suffix):
    compressed, headers = gzip.compress(BODY), RANGES | {"Content-Encoding": "gzip"}
    server.responses = [Response(200, compressed, headers, 900), Response(200, compressed, headers)]
    expected = compressed if suffix else BODY
    checksum = hashlib.sha256(expected).hexdigest()
    file = SourceFile("set", f"log.txt{suffix}", [server.url + suffix], checksum)
    assert fetch_source_file(file).read_bytes() == expected
    assert server.offsets == [0, 900 if suffix else 0]


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_the_umask_sets_the_mode_of_cached_files(server, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        paths = [fetch_source_file(server.file), get_prepared_path(fetch_dataset("demo").name)]
    finally:
        os.umask(previous_umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [expected_mode] * 2


@pytest.mark.parametrize("name", ["set/log.txt", "log.txt", "set/log.txt.gz"])
def test_the_mirror_comes_first_and_is_verified(server, empty_mirror, name):
    compress = gzip.compress if name.endswith(".gz") else bytes
    (empty_mirror / name).write_bytes(compress(BODY))
    assert fetch_source_file(server.file) == empty_mirror / name
    (empty_mirror / name).write_bytes(compress(BODY[:-1]))
    with pytest.raises(InputError, match="not the expected file"):
        fetch_source_file(server.file)
    assert server.offsets == []


def test_an_archive_is_accepted_whole_or_unpacked(server, empty_mirror):
    path = empty_mirror / "set.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("set/u.data", BODY)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    file = SourceFile("set", "set.zip", [server.url], checksum, "u.data", SHA256)
    assert fetch_source_file(file) == path
    with zipfile.ZipFile(path) as archive:
        archive.extractall(empty_mirror)
    path.unlink()
    assert fetch_source_file(file) == empty_mirror / "set/u.data"


def test_a_file_without_a_url_names_its_manual_path():
    assert get_dataset_status("yoochoose-raw") == "manual download"
    with pytest.raises(InputError, match=r"manually.*yoochoose-raw/yoochoose-clicks\.dat"):
        fetch_dataset("yoochoose-raw")


ASINS = [f"B00000000{number}" for number in range(6)]
PRODUCTS = [
    {
        "asin": ASINS[0],
        "category": ["Sports & Outdoors", "Sports &amp; Fitness", "Hunting &amp; Fishing", "Rods"],
    },
    {"asin": ASINS[1], "category": ["Sports & Outdoors", "Outdoor Recreation", "Camping & Hiking"]},
    {"asin": ASINS[1], "category": ["Sports & Outdoors", "Fan Shop"]},
    {"asin": ASINS[2], "categories": [["Sports & Outdoors", "Other Sports", "Dance"]]},
    {"asin": ASINS[3], "category": []},
    {"asin": ASINS[4]},
]
METADATA = gzip.compress("".join(f"{json.dumps(each)}\n" for each in PRODUCTS).encode())


@pytest.fixture
def sports_declaration(server, empty_mirror, monkeypatch):
    """`amazon-sports` with synthetic ratings in the mirror, and its metadata on `server`."""
    rows = (f"{ASINS[n % 6]},U{n // 6 % 10},5.0,{10**9 + 3600 * n}\n" for n in range(1200))
    (empty_mirror / "ratings.csv").write_text("".join(rows))
    declaration = DATASETS["amazon-sports"]
    metadata = replace(declaration.metadata, urls=[server.url])
    declaration = replace(declaration, files=[SourceFile("set", "ratings.csv")], metadata=metadata)
    monkeypatch.setitem(DATASETS, "amazon-sports", declaration)
    server.responses = [Response(body=METADATA)]
    return declaration


def read_sports_categories():
    dataset = read_dataset(path := get_prepared_path("amazon-sports"))
    names = [dataset.category_names[code] for code in dataset.item_categories]
    return dict(zip(read_raw_ids(path, "item"), names, strict=True))


def test_amazon_sports_takes_its_categories_from_the_metadata(sports_declaration):
    fetch_dataset("amazon-sports")
    expected = ["Hunting & Fishing", "Camping & Hiking", "Other Sports", *["(none)"] * 3]
    assert read_sports_categories() == dict(zip(ASINS, expected, strict=True))


def test_categories_can_be_added_later_and_change_no_id(sports_declaration, server):
    server.responses = [FORBIDDEN] * 3 + server.responses
    info, path = fetch_dataset("amazon-sports"), get_prepared_path("amazon-sports")
    assert (fetch_dataset("amazon-sports"), len(server.offsets)) == (info, 3)
    assert read_dataset(path).item_categories is None
    assert fetch_dataset("amazon-sports", retry_categories=True) == read_dataset(path).info == info
    assert read_sports_categories()[ASINS[0]] == "Hunting & Fishing"
    path.unlink()
    assert fetch_dataset("amazon-sports") == info


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (HTML_PAGE.body, "is not Amazon product metadata"),
        (METADATA[:-20], "is not Amazon product metadata"),
        (gzip.compress(b"[1]"), "is not Amazon product metadata"),
        (gzip.compress(b'{"asin": "other", "category": ["Books"]}'), "for no item"),
    ],
    ids=["html", "truncated", "array", "other items"],
)
def test_invalid_metadata_leaves_the_dataset_usable(
    sports_declaration, server, capsys, body, message
):
    server.responses = [Response(body=body)]
    assert sum(fetch_dataset("amazon-sports").stage_events) == 1200
    assert message in capsys.readouterr().err
    assert read_dataset(get_prepared_path("amazon-sports")).item_categories is None
