import gzip

import pandas as pd
import pytest

from tfrec import read_table

COLUMNS = {"user": "id", "item": "id", "rating": "number", "time": "time"}
CLEAN = """user,item,rating,time
007,1234567890123456789,3.5,2024-01-31
NA,2,4,2024-02-01
7,3,,2024-02-03
"""
WESTERN_NOTICE = pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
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
    "old line ends": CLEAN.replace("\n", "\r"),
    "spaces for commas": CLEAN.replace("3,,", "3,NA,").replace(",", " "),
    "space before quotes": CLEAN.replace(",", ", ").replace("3.5", '"3.5"'),
    "a separator at the end": CLEAN.replace("\n", ",\n"),
    "a line for Excel": "sep=;\n" + SEMICOLONS,
    "joined files with marks": "\ufeff"
    + CLEAN.replace("\n7,", "\n\ufeffuser,item,rating,time\n7,"),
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
        (CLEAN.replace("NA,2,4,", 'NA,2,4,"'), "line 3 has a stray quote"),
        (CLEAN + "Total,,7.5,\n", "last row is a total"),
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


TITLES = ['"Heroes"', '"Blue" and green', '"Unfinished', "Plain, simple", 'A 7"', "C:\\new"]


@pytest.mark.parametrize("n_before", [0, 5000])
@pytest.mark.parametrize("titles", [TITLES, TITLES[1:2], TITLES[2:5]])
@pytest.mark.parametrize("sep", ["\t", "|", "::"])
def test_quotes_are_text_in_a_file_without_quoting(tmp_path, sep, titles, n_before):
    titles = ["Tea"] * n_before + titles
    lines = [f"n{sep}title{sep}year", *(f"{n}{sep}{x}{sep}2001" for n, x in enumerate(titles))]
    assert read(tmp_path, "\n".join(lines))["title"].tolist() == titles


@pytest.mark.parametrize("n_before", [0, 5000])
@pytest.mark.parametrize(
    "dialect",
    [{"sep": x} for x in ",;\t|"]
    + [{"sep": ";", "doublequote": False, "escapechar": "\\", "quoting": 1}],
)
def test_quoted_text_comes_back_as_it_was(tmp_path, dialect, n_before):
    titles = ["Tea"] * n_before + [*TITLES, "Two\nlines", "a\tb;c|d::e", "It's ~5"]
    text = pd.DataFrame({"title": titles, "year": 2001}).to_csv(index=False, **dialect)
    assert read(tmp_path, text)["title"].tolist() == titles


@WESTERN_NOTICE
@pytest.mark.parametrize("n_before", [0, 50_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_usual_encodings_need_no_option(tmp_path, encoding, n_before):
    titles = ["Tea"] * n_before + ["Größe M \u2013 5 €", "Señor\u2019s piñata"]
    text = "\ufeff" * (encoding == "utf-16-be") + "n,title\n" + "".join(f"1,{x}\n" for x in titles)
    assert read(tmp_path, text.encode(encoding))["title"].tolist() == titles


@WESTERN_NOTICE
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("title", ["€5", "½", "Café “Noir”", "Zoë"])
def test_one_sign_is_enough_to_tell_the_encoding(tmp_path, title, encoding):
    assert read(tmp_path, f"n,title\n1,{title}\n".encode(encoding))["title"][0] == title


@pytest.mark.parametrize("n_before", [0, 50_000])
@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("Świeży chleb i masło", "cp1250"),
        ("Ručník a hrneček", "cp1250"),
        ("Kőműves", "cp1250"),
        ("绿茶", "gbk"),
        ("綠茶", "big5"),
    ],
)
def test_other_code_pages_are_refused_until_they_are_named(tmp_path, title, encoding, n_before):
    data = ("n,title\n" + "1,Tea\n" * n_before + f"2,{title}\n").encode(encoding)
    with pytest.raises(ValueError, match="encoding is unclear"):
        read(tmp_path, data)
    assert read(tmp_path, data, encoding=encoding)["title"].iloc[-1] == title


def test_a_guessed_code_page_is_announced(tmp_path):
    with pytest.warns(UnicodeWarning, match=r"\[1\].csv was read as Windows-1252. If 'Müller'"):
        read(tmp_path, "n,name\n1,Ann Müller\n".encode("cp1252"))


def test_a_late_line_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(ValueError, match="right `encoding`"):
        read(tmp_path, ("n,name\n" + "1,Zoë\n" * 500).encode() + "2,Zoë\n".encode("cp1252"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("row", ["3", '3,"Tin'])
def test_a_broken_line_is_named_whatever_the_line_ends(tmp_path, row, end):
    with pytest.raises(ValueError, match="line 5 "):
        read(tmp_path, end.join(["n,title", '1,"Tea"', "", "2,Rum", row, "4,Gin", ""]))


def test_rows_above_a_later_header_are_not_taken_for_a_title(tmp_path):
    rows = "ann,tea,3\nbob,rum,4\n"
    with pytest.raises(ValueError, match="no column 'user'"):
        read(tmp_path, f"{rows}user,item,rating\n{rows}", columns={"user": "id"})


@pytest.mark.parametrize("first", ["ann,tea,", "ann,,", "A17,item,", "ann,tea,unrated"])
def test_a_first_row_of_words_is_kept_when_names_are_given(tmp_path, first):
    found = read(tmp_path, f"{first}\nbob,rum,3\ncy,gin,4\n", names=["user", "item", "rating"])
    assert found["user"].tolist() == [first.split(",")[0], "bob", "cy"]


def test_kinds_are_inferred_without_changing_an_id(tmp_path):
    text = "item,version,price,CustomerID\n1.10,1.10,2.50,17850.0\n2.20,1.1,3.00,\n"
    found = read(tmp_path, text)
    assert found.iloc[0].tolist() == ["1.10", "1.10", 2.5, 17850]
    assert found["CustomerID"].dtype == "Int64"


def test_values_that_mean_missing(tmp_path):
    text = "user,rating,age\n0,0,?\n-1,4.5,30\n"
    found = read(tmp_path, text, missing={"Rating": [0], "user": [-1], "age": "?"})
    assert found.isna().to_numpy().tolist() == [[False, True, True], [True, False, False]]
    assert found.sum().tolist() == [0, 4.5, 30]
    assert read(tmp_path, text, missing=[0, "?"]).count().tolist() == [1, 1, 1]


def test_a_filter_may_use_columns_that_are_not_returned(tmp_path):
    for name, data in (("a.csv", CLEAN), ("a.parquet", EXPECTED.to_parquet())):
        condition = "Rating < 5 AND time >= '2024-02-01'"
        found = read(tmp_path, data, name, columns={"user": "id"}, filter=condition)
        assert found.to_dict("list") == {"user": ["NA"]} and found.attrs["filtered_rows"] == 2
