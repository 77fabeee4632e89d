import bz2
import gzip
import lzma
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from isrbench.datasets.declarations import DATASETS
from isrbench.datasets.drop_counts import DropCounter
from isrbench.datasets.errors import InputError
from isrbench.datasets.preprocessing.ordering import order_events
from isrbench.datasets.readers.events import read_events
from isrbench.datasets.readers.layout import Layout

CLEAN = "user,item,time\nu2,b,1700000060\nu1,a,1700000000\n"
EXPECTED = [["u1", "a", "2023-11-14 22:13:20"], ["u2", "b", "2023-11-14 22:14:20"]]


def read_table(content, name="log.csv", layout=None, drops=None):
    """Read and order a DataFrame, a list of paths, or the content of one file."""
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = [Path(name)]
    layout, drops = layout or Layout(), drops or DropCounter()
    log = read_events(content, layout, drops)
    order_events(log, layout, drops)
    return log.decode_ids()


def read_rows(*arguments, **options):
    return [[e.user, e.item, str(e.time)] for e in read_table(*arguments, **options).itertuples()]


def read_times(*values, **layout):
    text = "user;item;time\n" + "".join(f"u;i;{value}\n" for value in values)
    return [time for _, _, time in read_rows(text, layout=Layout(**layout))]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", "::", " ", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,,\n", "\n  \n")),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        'user,item,time,note\nu2,b,1700000060,"good\nred, green, blue, all"\nu1,a,1700000000,\n',
        "Clicks of user, item and time\n\nsep=,\n" + CLEAN,
        CLEAN.replace("user,item,time", '"User ID",productId,TIMESTAMP'),
        CLEAN.replace("user,item,time", "user_id:token,item_id:token,timestamp:float").replace(
            ",", "\t"
        ),
        'note,time,item,user\n"two\nlines",1700000060000,b,u2\n,1700000000000,a,u1\n',
        '{"user":"u2","item":"b","time":1700000060}\n\n{"item":"a","user":"u1","time":1700000000.0}\n',
    ],
)
def test_other_spellings_give_the_same_events(text):
    assert read_rows(text) == EXPECTED


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".XZ", lzma.compress),
        (".zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(suffix, compress):
    compressed = compress(CLEAN.encode())
    assert read_rows(compressed, f"log.csv{suffix}") == EXPECTED
    with pytest.raises(InputError, match="cannot be read"):
        read_rows(compressed[:-9], f"log.csv{suffix}")


def test_a_zip_with_one_log():
    with zipfile.ZipFile("made.zip", "w") as archive:
        archive.writestr("export/log.csv", CLEAN)
        archive.writestr("__MACOSX/._log.csv", "junk")
    assert read_rows(Path("made.zip").read_bytes(), "log.zip") == EXPECTED


@pytest.mark.parametrize(
    "time",
    [
        [1700000060, 1700000000],
        [1700000060000.0, 1700000000000.0],
        pd.to_datetime([1700000060, 1700000000], unit="s"),
        pd.to_datetime([1700000060, 1700000000], unit="s", utc=True).tz_convert("Asia/Tokyo"),
    ],
)
def test_frames_and_parquet(time):
    frame = pd.DataFrame({"user": ["u2", "u1"], "item": pd.Categorical(["b", "a"]), "time": time})
    assert read_rows(frame) == read_rows(frame.to_parquet(), "log.parquet") == EXPECTED


def test_ids_are_never_retyped():
    ids = ["007", "7", "NA", "1e3", "12345678901234567890", "12345678901234567891", "null"]
    text = "user,item,time\n" + "".join(f"{each},{each},1\n" for each in ids)
    assert [row[:2] for row in read_rows(text)] == [[each, each] for each in ids]
    lines = "".join(f'{{"user":{each},"item":1e3,"time":1}}\n' for each in ids[4:6])
    assert [row[:2] for row in read_rows(lines)] == [[each, "1e3"] for each in ids[4:6]]
    with pytest.raises(InputError, match="rounded"):
        read_rows(pd.DataFrame({"user": [1.2345678901234567e19], "item": [1], "time": [1]}))


def test_seconds_sort_exactly_and_ties_keep_the_files_order():
    rows = [(f"i{200 - n}", 1_700_000_002) for n in range(100)]
    rows += [("second", 1_700_000_001), ("first", 1_700_000_000)]
    text = "user,item,time\n" + "".join(f"u,{item},{time}\n" for item, time in rows)
    assert [row[1] for row in read_rows(text)] == [
        "first",
        "second",
        *(item for item, _ in rows[:100]),
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-03-25T14:05:00Z", "2024-03-25 14:05", "2024-03-25T16:05:00.000+02:00"),
        *("2024-03-25 14:05:00 UTC", "2024/03/25 14:05:00", "25.03.2024 14:05", "25/3/2024 14:05"),
        *("3/25/2024 2:05 PM", "25 Mar 2024 14:05", "March 25, 2024 14:05:00", "20240325140500"),
        *("1711375500", "1711375500,0", "1711375500000", "1711375500000000000"),
        *("1.711375500e+09", "1.711375500000E12", "Mon Mar 25 15:05:00 +0100 2024"),
    ],
)
def test_spellings_of_a_time(spelling):
    assert read_times(spelling) == ["2024-03-25 14:05:00"]


def test_the_whole_column_decides_between_day_and_month():
    assert read_times("01/02/2024", "13/02/2024")[0] == "2024-02-01 00:00:00"
    assert read_times("01/02/2024", "02/13/2024")[0] == "2024-01-02 00:00:00"
    assert read_times("01/02/2024", time_format="%m/%d/%Y") == ["2024-01-02 00:00:00"]
    assert read_times("2024-01-02T01:00+01:00", "2024-01-02") == ["2024-01-02 00:00:00"] * 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3: the time '01/02/2024' is ambiguous.*--time-format"),
        (["13/01/2024", "01/13/2024"], "line 3.*cannot be read"),
        (["2024-01-01", "2024-02-30"], "line 3.*'2024-02-30' cannot be read"),
        (["2024-01-01", "now"], "line 3.*cannot be read"),
        (["2024-01-01", "1711"], "line 3.*cannot be read"),
        (["45376.5"], "line 2.*ambiguous.*spreadsheet"),
        (["24032024", "1042024"], "ambiguous: a date in digits.*%d%m%Y"),
        (["2024032514"], "ambiguous: a date in digits"),
        (["240325"], "ambiguous: a date in digits"),
        (["yesterday"], "line 2.*no known form"),
        (["1.71E+09"], "line 2.*rounded to scientific notation"),
        (["0511", "1111"], "ambiguous: a date in digits.*%m%d"),
        (["1711375500", "NaN"], "line 3.*not a plain number"),
        (["1711375500", "1711375500000", "1711375501"], "line 3.*same unit"),
    ],
)
def test_bad_times(values, message):
    with pytest.raises(InputError, match=message):
        read_times(*values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item,time\n", "no events"),
        ("user,thing,time\nu,i,1\n", "no item column among 'user', 'thing', 'time'.*--item"),
        ("user_id,session_id,item,time\n1,2,3,4\n", "'user_id' or 'session_id'.*--user"),
        ('title\nuser,item,time,note\nu,i,1,"a\nb"\n\n \nu, ,2,\n', "line 7: the item is empty"),
        ('user,time,item\nu,1,i\nu,2,"Al\nu,3,x\n', "line 3 opens a quote"),
        (
            'user,time,item\nu,1,"Al\nu,2,x\nu,30,12" single\n',
            "line 2 has a stray quote",
        ),
        ('user,item,time,note\n"u",i,1,"Al\nu,i,2,x"\n', "line 2 has a stray quote"),
        ('user,item,time\nu,"[1, 2]",1\n', "line 2.*list saved as text"),
        ('{"user":1,"item":[1,2],"time":[3]}', "line 1: the time.*not as long as the item list"),
        ('{"user":1,"item":[1],"time":3}\n{"user":1,"item":1,"time":3}', "'item' mixes"),
        ("user,item\nu,i\n", "no time column.*--file-order or --stage"),
        ("user,item,visit_day,time\nu,i,2024-01-01,10:00\n", "--time visit_day,time"),
        ("user,item,time,timestamp\nu,i,1,1\n", "'time' or 'timestamp'.*--time"),
        ("user,item,time\nu,i,1\nNULL,i,2\n\\N,i,3\n", "line 3: the user is empty or NULL.* 2 row"),
        ('{"user":1,"item":2,"time":3,"genre":[4]}', "line 1: the category.*must be plain"),
        ("user,item,time\nu,i,1\nu,i\n", "line 3 has 2 fields, not 3"),
        ('{"user":1,"item":2,"time":3}\n{"user":1,"time":3}\n', "line 2: the item is empty"),
        ('{"user":1,"item":2,"time":3}\n{oops\n', "line 2 is not one JSON object"),
        (CLEAN.encode("utf-16"), "not UTF-8.*--encoding"),
        (
            pd.DataFrame({"user": ["u", None], "item": [1, 2], "time": [1, 2]}),
            "row 2: the user is empty",
        ),
    ],
)
def test_bad_logs(content, message):
    with pytest.raises(InputError, match=message):
        read_rows(content)


def test_day_numbers_and_accents():
    assert read_times("45376.586805556", time_format="spreadsheet") == ["2024-03-25 14:05:00"]
    assert read_times("45376", time_format="epoch") == ["1970-01-01 12:36:16"]
    assert read_rows("user,item,time\nZoe\u0301,i,1\n")[0][0] == "Zo\u00e9"


def test_dates_in_digits_and_bigquerys_times():
    assert read_times("1042024", time_format="%d%m%Y") == ["2024-04-01 00:00:00"]
    assert read_times("20240325140500250") == ["2024-03-25 14:05:00.250000"]
    assert read_times("2024-03-25 14:05:00 UTC", "2024-03-25 14:05:00.25 UTC")[1].endswith(
        "00.250000"
    )


def test_rows_that_lack_a_value_are_counted_when_skipped():
    drops = DropCounter()
    assert (
        read_rows(CLEAN + "NULL,a,1\nu,,1\n", layout=Layout(skip_missing=True), drops=drops)
        == EXPECTED
    )
    assert drops.counts == {"rows with no item": 1, "rows with no user": 1}


def test_a_category_may_start_late_or_be_left_out():
    Path("log").write_text('{"user":1,"item":2,"time":3}\n{"user":1,"item":2,"time":4,"genre":"g"}')
    assert read_table([Path("log")]).category[1] == "g"
    assert "category" not in read_table(
        [Path("log")], layout=Layout(names_by_role={"category": ""})
    )


def test_python_objects_and_periods_in_a_frame():
    users, days = pd.Series([42, 42.0], dtype=object), pd.period_range("2024-03-25", periods=2)
    assert read_rows(pd.DataFrame({"user": users, "item": 1, "time": days})) == [
        ["42", "1", "2024-03-25 00:00:00"],
        ["42", "1", "2024-03-26 00:00:00"],
    ]


def test_a_named_column_settles_a_choice():
    text = "user_id,session_id,item,time\n1,2,3,4\n"
    assert read_rows(text, layout=Layout(names_by_role={"user": "session_id"}))[0][0] == "2"


def test_skipped_lines_are_counted():
    drops = DropCounter()
    read_rows("title\n" + CLEAN + "\n,,\n \n", drops=drops)
    assert drops.counts == {"lines above the table": 1, "empty rows": 3}


@pytest.mark.parametrize("header", ["sessionId;userId;itemId", "session_id;user_id;item_id"])
def test_diginetica_sorts_by_timeframe_within_a_date(header):
    rows = ["1;NA;c;300;2016-05-09", "1;NA;a;100;2016-05-09", "1;NA;b;200;2016-05-09", "1;NA;d;9;"]
    drops, layout = DropCounter(), DATASETS["diginetica"].layout
    assert read_rows(
        "\n".join([f"{header};timeframe;eventdate", *rows]), layout=layout, drops=drops
    ) == [
        ["1", "a", "2016-05-09 08:00:00"],
        ["1", "b", "2016-05-09 16:00:00"],
        ["1", "c", "2016-05-10 00:00:00"],
    ]
    assert drops.counts == {"rows without a date": 1}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("yoochoose", "U,2001-09-09T01:46:40.977Z,I,0"),
        ("gowalla", "U\t2001-09-09T01:46:40Z\t30.2\t-97.7\tI"),
        ("amazon-sports", "I,U,5.0,1000000000"),
        ("amazon-beauty", "I,U,1.0,1000000000"),
        ("ml-100k", "U\tI\t3\t1000000000"),
        ("ml-1m", "U::I::3::1000000000"),
    ],
)
def test_raw_layouts(name, line):
    assert read_rows(line.replace("I", "B00ITEM001"), layout=DATASETS[name].layout) == [
        ["U", "B00ITEM001", "2001-09-09 01:46:40"]
    ]


@pytest.mark.parametrize(
    ("name", "file", "header_lines"),
    [
        ("diginetica", "train-item-views.csv", 1),
        ("yoochoose", "yoochoose-clicks.dat", 0),
        ("gowalla", "loc-gowalla_totalCheckins.txt", 0),
        ("amazon-sports", "Magazine_Subscriptions.csv", 0),
        ("ml-1m", "ratings.dat", 0),
    ],
)
def test_published_samples_lose_no_row(mirror, name, file, header_lines):
    path = mirror / "raw-samples" / file
    if not path.exists():
        pytest.skip("needs the first rows of each raw file")
    events = read_table([path], layout=DATASETS[name].layout)
    assert len(events) == len(path.read_text().splitlines()) - header_lines
    assert events.time.between("1996", "2019").all()


@pytest.mark.parametrize("notes", [('"Al', "x"), ("x", '"Al'), ('"Al', '12" single')])
@pytest.mark.parametrize("template", ["{0},{1},{2},{3}\n", "{0},{3},{1},{2}\n"])
def test_stray_quotes_in_an_unused_column_lose_no_row(notes, template):
    rows = [line.split(",") for line in CLEAN.split()]
    lines = (template.format(*row, note) for row, note in zip(rows, ["note", *notes], strict=True))
    assert read_rows("".join(lines)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "UTF8"])
@pytest.mark.parametrize(
    "text", ["user,item,time\r\nZoë,€,1\r\n", '{"user":"Zoë","item":"€","time":1}']
)
def test_a_named_encoding(encoding, text):
    rows = read_rows(text.encode(encoding), layout=Layout(encoding=encoding))
    assert rows == [["Zoë", "€", "1970-01-01 00:00:01"]]


@pytest.mark.parametrize("header", ["", "My log\n", "user,item,rating,time\n"])
@pytest.mark.parametrize("separator", [",", "\t", "::", " "])
def test_columns_by_position(header, separator):
    text = header + "u2,b,5,1700000060\nu1,a,,1700000000\n"
    layout = Layout(column_names=["user", "item", "", "time"])
    assert read_rows(text.replace(",", separator), layout=layout) == EXPECTED
    with pytest.raises(InputError, match="--columns"):
        read_rows(
            text.replace(",", separator), layout=Layout(column_names=["user", "item", "time"])
        )


@pytest.mark.parametrize(
    ("header", "values", "time_option"),
    [
        ("date,time", "2024-03-25,14:05", None),
        ("day,clock", "3/25/2024,2:05 PM", None),
        ("Date,Time", "2024-03-25 00:00:00,14:05:00", None),
        ("date,timestamp", "2024-03-25,1711375500", None),
        ("birth_date,time", ",2024-03-25 14:05", None),
        ("d,t", "20240325,14:05:00", "d,t"),
        ("d,t", "2024-03-25,50700", "d,t"),
        ('"Time, UTC"', "2024-03-25 14:05", "Time, UTC"),
    ],
)
def test_date_and_time_columns(header, values, time_option):
    layout = Layout(names_by_role={"time": time_option} if time_option else {})
    rows = read_rows(f"user,item,{header}\nu,i,{values}\n", layout=layout)
    assert rows == [["u", "i", "2024-03-25 14:05:00"]]


def test_typed_date_and_time_columns():
    time = pd.Timestamp("2024-03-25 14:05")
    frame = pd.DataFrame({"user": ["u"], "item": "i", "date": time.date(), "time": time.time()})
    assert read_rows(frame) == read_rows(frame.to_parquet()) == [["u", "i", str(time)]]


@pytest.mark.parametrize(
    ("placeholder", "time"),
    [
        *(("0", time) for time in ("1711375500", "1711375500000", "2024-03-25T14:05:00Z")),
        ("-1", "1711375500"),
        *(
            (f"{day} 00:00:00", "2024-03-25 14:05:00")
            for day in ("1970-01-01", "0000-00-00", "0001-01-01", "1900-01-01", "9999-12-31")
        ),
    ],
)
def test_a_placeholder_time_is_missing(placeholder, time):
    with pytest.raises(InputError, match=r"line 2: the time.*placeholder.*--skip-missing"):
        read_times(placeholder, time)
    assert read_times(placeholder, time, skip_missing=True) == ["2024-03-25 14:05:00"]


def test_times_that_count_from_zero_are_not_placeholders():
    assert read_times(0, 5, 90_000)[::2] == ["1970-01-01 00:00:00", "1970-01-02 01:00:00"]


def test_a_format_without_a_year_accepts_a_leap_day():
    assert read_times("229", time_format="%m%d") == ["2000-02-29 00:00:00"]


@pytest.mark.parametrize(
    "rows",
    [
        [
            {"user": "u2", "items": None, "item_id": ["b"], "time": [1700000060]},
            {"user": "u3", "items": None, "item_id": [], "time": []},
            {"user": "u1", "items": None, "item_id": ["a"], "time": [1700000000]},
        ],
        [
            {"user": "u2", "time": 1700000060, "item": ["b"], "tags": ["x", "y"]},
            {"user": "u1", "time": 1700000000, "item": ["a"], "tags": []},
        ],
        [
            {"session": "u3", "events": None},
            {"session": "u2", "events": [{"aid": "b", "ts": 1700000060}]},
            {"session": "u1", "events": [{"aid": "a", "ts": 1700000000}]},
        ],
        [
            {"user": {"id": "u2"}, "item": "b", "ts": 1700000060, "device": {"type": "tv"}},
            {"user": {"id": "u1"}, "item": "a", "ts": 1700000000, "device": {"type": "pc"}},
        ],
    ],
)
def test_lists_and_nested_fields(rows):
    frame = pd.DataFrame(rows)
    parquet = frame.to_parquet()
    for source in (frame, parquet, frame.to_json(orient="records", lines=True)):
        assert read_rows(source) == EXPECTED
    Path("log.parquet").write_bytes(parquet)
    assert read_rows(pd.read_parquet("log.parquet")) == EXPECTED  # its lists are NumPy arrays


def test_an_error_in_a_later_json_batch_names_its_line(monkeypatch):
    monkeypatch.setattr("isrbench.datasets.readers.structured.JSON_BATCH_SIZE", 2)
    text = '{"user":1,"item":[1,2],"time":[1,2]}\n' * 4 + '{"user":1,"item":[1,null],"time":[1,2]}'
    with pytest.raises(InputError, match=r"log\.csv: line 5: the item is empty"):
        read_rows(text)


def test_a_directory_is_read_in_natural_order_with_a_header_for_each_part():
    Path("parts").mkdir()
    contents = {
        "part-10.csv": "time,item,user\n1700000000,c,u\n",
        "part-2.jsonl": '{"user":"u","item":"b","time":1700000000}',
        "part-1.csv": "user,item,time\nu,a,1700000000\n",
        "part-11.csv": "user,item,time\n",
        "part-12.csv": "",
        "_SUCCESS": "ok",
        ".part-1.csv.crc": "crc",
    }
    for name, text in contents.items():
        Path("parts", name).write_text(text)
    assert read_table([Path("parts")]).item.tolist() == ["a", "b", "c"]
    with pytest.raises(InputError, match=r"part-1\.csv is given twice"):
        read_table([Path("parts"), Path("parts/part-1.csv")])
    Path("parts/part-11.csv").write_text("user,item,time\n,d,1700000000\n")
    with pytest.raises(InputError, match=r"part-11\.csv: line 2: the user is empty"):
        read_table([Path("parts")])
    Path("parts/part-11.csv").write_text("session,item,time\n")
    with pytest.raises(InputError, match=r"part-11\.csv: its columns session, item, time differ"):
        read_table([Path("parts")])


def test_a_trailing_separator_needs_no_column_name():
    layout = Layout(column_names=["user", "item", "time"])
    assert read_rows("u2 b 1700000060 \nu1 a 1700000000 \n", layout=layout) == EXPECTED


def test_a_stray_quote_is_found_among_mixed_line_endings():
    text = 'user,item,time,note\ru2,b,1700000060,"Al\nu1,a,1700000000,12"\r'
    assert read_rows(text) == EXPECTED


def test_dotted_names_of_flat_columns_are_recognized():
    text = "user.id,item.id,category.id,event.type,time\nu,i,c,view,1\n"
    assert read_table(text).category.tolist() == ["c"]
    with pytest.raises(InputError, match="mixes event types"):
        read_table(text + "u,i,c,buy,2\n")


def test_a_column_that_only_resembles_a_date_may_hold_anything():
    frame = pd.DataFrame({"user": "u", "item": "i", "time": 1700000000, "per_day": [float("inf")]})
    assert read_rows(frame) == [["u", "i", "2023-11-14 22:13:20"]]


def test_a_repeated_header_may_follow_a_byte_order_mark():
    header, first, second = CLEAN.split()
    assert read_rows(f"\ufeff{header}\n{first}\n\ufeff{header}\n{second}\n") == EXPECTED


def test_unsupported_containers_are_named():
    Path("log.csv").write_text(CLEAN)
    with tarfile.open("log.tar.gz", "w:gz") as archive:
        archive.add("log.csv")
    with zipfile.ZipFile("log.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    pd.DataFrame().to_pickle("log.pkl")
    for name, expected in {"tar.gz": "tar archive", "xlsx": "spreadsheet", "pkl": "pickle"}.items():
        with pytest.raises(InputError, match=f"it is a {expected}"):
            read_table([Path(f"log.{name}")])
