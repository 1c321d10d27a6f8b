import csv
import gzip
import io

import pandas as pd
import pytest

from tfrec import read_table
from tfrec.cli.outputs import to_csv

COLUMNS = {"user": "id", "item": "id", "rating": "number", "time": "time"}
CLEAN = """user,item,rating,time
007,1234567890123456789,3.5,2024-01-31
NA,2,4,2024-02-01
7,3,,2024-02-03
"""
EXPECTED = pd.DataFrame(
    {
        "user": ["007", "NA", "7"],
        "item": [1234567890123456789, 2, 3],
        "rating": [3.5, 4, None],
        "time": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-03"], utc=True),
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


def with_dates(*dates):
    return (
        SEMICOLONS.replace("2024-01-31", dates[0])
        .replace("2024-02-01", dates[1])
        .replace("2024-02-03", dates[2])
    )


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "colons": CLEAN.replace(",", "::"),
    "decimal commas": SEMICOLONS.replace("3.5", "3,5"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\nNA", "\n\n,,,\nNA") + "\n\n",
    "mixed line ends": CLEAN.replace("\nNA", "\r\nNA"),
    "a line of spaces": CLEAN.replace("\nNA", "\n  \nNA"),
    "title": "Ratings, January\n\n" + CLEAN,
    "padded title": "Ratings,,,\n,,,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join(
        ",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()
    ),
    "header again": CLEAN.replace("\n7,", "\nuser,item,rating,time\n7,"),
    "not available": CLEAN.replace("3,,", "3,N/A,"),
    "day first": with_dates("31/01/2024", "01/02/2024", "03/02/2024"),
    "month first": with_dates("1/31/2024", "2/1/2024", "2/3/2024"),
    "short years": with_dates("1/31/24", "2/1/24", "2/3/24"),
    "dots": with_dates("31.01.2024", "01.02.2024", "03.02.2024"),
    "month names": with_dates("Jan 31, 2024", "Feb 1, 2024", "Feb 3, 2024"),
}


def read(tmp_path, text, name="file [1].csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / name, **options)


@pytest.mark.parametrize("columns", [None, COLUMNS])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_reads_as_the_clean_file(tmp_path, variant, columns):
    pd.testing.assert_frame_equal(read(tmp_path, VARIANTS[variant], columns=columns), EXPECTED)


def test_other_formats(tmp_path):
    pd.testing.assert_frame_equal(
        read(tmp_path, gzip.compress(CLEAN.encode()), "a.csv.gz"), EXPECTED
    )
    pd.testing.assert_frame_equal(
        read(tmp_path, EXPECTED.to_parquet(), "a.parquet", columns=COLUMNS),
        EXPECTED,
        check_dtype=False,
    )
    pd.testing.assert_frame_equal(
        read(
            tmp_path, EXPECTED.to_json(orient="records", lines=True, date_format="iso"), "a.jsonl"
        ),
        EXPECTED,
    )
    assert list(read(tmp_path, '{"item": 1, "tags": ["a", "b"]}\n', "b.jsonl")["tags"][0]) == [
        "a",
        "b",
    ]


def test_names_match_whatever_their_case(tmp_path):
    pd.testing.assert_frame_equal(
        read(tmp_path, CLEAN.replace("user,item", " USER ,Item"), columns=COLUMNS), EXPECTED
    )


def test_grouped_numbers_and_ids_that_were_saved_as_floats(tmp_path):
    text = "id;n\n1234567890123456789.0;1 250,5\n2.0;3,5\n"
    found = read(tmp_path, text, columns={"id": "id", "n": "number"})
    assert found.to_dict("list") == {"id": [1234567890123456789, 2], "n": [1250.5, 3.5]}


def test_no_header(tmp_path):
    body = CLEAN.partition("\n")[2]
    pd.testing.assert_frame_equal(read(tmp_path, body, names=list(COLUMNS)), EXPECTED)
    pd.testing.assert_frame_equal(read(tmp_path, CLEAN, names=list(COLUMNS)), EXPECTED)
    pd.testing.assert_frame_equal(read(tmp_path, body), EXPECTED.set_axis(list("1234"), axis=1))
    assert read(
        tmp_path, "ann,tea\nbob,rum\n", columns={"1": "id", "2": "id"}
    ).to_numpy().tolist() == [["ann", "tea"], ["bob", "rum"]]
    with pytest.raises(ValueError, match="no header"):
        read(tmp_path, body, columns=COLUMNS)


def test_ids_stay_as_written(tmp_path):
    found = read(
        tmp_path,
        'a,b,c,d\n1.10,99999999999999999999,1e5,39\n1.1,1,2,"39,68"\n',
        columns={"a": "id", "b": None, "c": None, "d": None},
    )
    assert found.to_dict("list") == {
        "a": ["1.10", "1.1"],
        "b": ["99999999999999999999", "1"],
        "c": ["1e5", "2"],
        "d": ["39", "39,68"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (
            with_dates("01/02/2024", "02/03/2024", "03/04/2024"),
            "day first or month first.*'01/02/2024'",
        ),
        (with_dates("31/01/2024", "soon", "03/02/2024"), "'soon'"),
        (SEMICOLONS.replace("3.5", "1,234"), "decimals or thousands.*'1,234'"),
        (CLEAN.replace("NA,2,4,", "NA,2,"), "line 3 "),
        (CLEAN.replace("NA,2,4,", "NA,2,4,4,"), "line 3 "),
        ("1,2\n1,3,4,5\n2,3,4,5\n", "line 1 "),
        (CLEAN.replace("rating", "stars"), "no column 'rating'.*'stars'"),
        (CLEAN.replace("rating", "user"), "more than one column"),
        (CLEAN.replace("NA", "Красный чайник").encode("cp1251"), "encoding"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"file \[1\].csv: .*{message}"):
        read(tmp_path, text, columns=COLUMNS)


def test_options_settle_what_is_ambiguous(tmp_path):
    text = "n;t;who\n1,234;01/02/2024;Zoë\n".encode("latin-1")
    assert read(tmp_path, text, dayfirst=True, decimal=",", encoding="latin-1").iloc[
        0
    ].tolist() == [1.234, pd.Timestamp("2024-02-01", tz="UTC"), "Zoë"]
    assert read(tmp_path, text, dayfirst=False, decimal=".", encoding="latin-1").iloc[0].tolist()[
        :2
    ] == [1234, pd.Timestamp("2024-01-02", tz="UTC")]


def test_written_text_can_not_run_as_a_formula():
    frame = pd.DataFrame(
        {"=name": ["=1+1", "+1", "-x", "@a", " =b", "a\r=c", "plain"], "score": -1.5}
    )
    rows = list(csv.reader(io.StringIO(to_csv(frame), newline="")))
    assert [row[0] for row in rows] == [
        "'=name",
        "'=1+1",
        "'+1",
        "'-x",
        "'@a",
        "' =b",
        "a\r=c",
        "plain",
    ]
    assert rows[1][1] == "-1.5"
