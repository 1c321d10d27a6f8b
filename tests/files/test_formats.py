import csv
import gzip
import json
import zipfile
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from tfrec import read_table
from tfrec.files.writing import write_table

ROWS = pd.DataFrame({"user": ["7", "8", "007", "9"], "item": [2**53 + 1, 2, 3, 4]})
FORMULAS = ["=1+1", "+1", "-x", "@a", " =b", "\t=c"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", ["log", "log/day*", ["log/day1.csv", "log/day*"], "log.zip"])
def test_parts_are_joined_before_kinds_are_inferred(path):
    Path("log").mkdir()
    ROWS[:2].to_csv("log/day1.csv", index=False)
    ROWS[2:][["item", "user"]].rename(columns=str.upper).to_parquet("log/day2.parquet")
    Path("log/_SUCCESS").touch()
    with zipfile.ZipFile("log.zip", "w") as archive:
        for file in Path("log").iterdir():
            archive.write(file)
        archive.writestr("__MACOSX/log/._day1.csv", b"\0\5")
    pd.testing.assert_frame_equal(read_table(path), ROWS)


def test_a_partitioned_folder_keeps_its_partition_column():
    ROWS.to_parquet("log", partition_cols=["user"])
    found = read_table("log", {"user": "id", "item": "id"})
    pd.testing.assert_frame_equal(found, ROWS.sort_values("user", ignore_index=True))


def test_a_workbook_is_read_whole_or_by_sheet():
    rows = ROWS.assign(item=[1, 2, 3, 4], time=pd.date_range("2024-01-31 10:30", periods=4))
    with pd.ExcelWriter("shop.xlsx") as book:
        rows[:2].to_excel(book, sheet_name="Orders 1", index=False, startrow=2, startcol=1)
        rows[2:].to_excel(book, sheet_name="Orders 2", index=False)
        pd.DataFrame({"note": ["Hello"]}).to_excel(book, sheet_name="Remarks", index=False)
    expected = rows.assign(time=rows["time"].dt.tz_localize("UTC"))
    pd.testing.assert_frame_equal(read_table("shop.xlsx/Orders*"), expected)
    with pytest.raises(ValueError, match=r"Remarks: there is no column.*shop.xlsx/NAME"):
        read_table("shop.xlsx")


def test_a_databases_types():
    key = "123e4567-e89b-12d3-a456-426614174000"
    columns = f"'{key}'::uuid a, 9007199254740993::decimal(38, 10) b, 2.5::decimal(9, 2) c"
    columns += ", 0::decimal(38, 10) d, date '2024-01-31' e, unnest([9007199254740993, null]) f"
    duckdb.sql(f"SELECT {columns}").write_parquet("a.parquet")
    found = read_table("a.parquet").iloc[0].tolist()
    assert found == [key, 2**53 + 1, 2.5, 0, pd.Timestamp("2024-01-31"), 2**53 + 1]


@pytest.mark.parametrize("name", ["a.xlsx", "a.zip", "a.parquet", "a.csv.gz", "a.jsonl"])
def test_a_damaged_file_is_named(name):
    Path(name).write_text("user,item\n1,2\n")
    with pytest.raises(ValueError, match=name):
        read_table(name)


def test_written_text_can_not_run_as_a_formula():
    write_table([pd.DataFrame({"=name": [*FORMULAS, "a\r=c"], "score": -1.5})], "a.csv")
    with Path("a.csv").open(newline="") as file:
        names, scores = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", *("'" + x for x in FORMULAS), "a\r=c") and scores[1] == "-1.5"


def test_parts_are_written_in_the_format_of_the_name():
    for name in ("a.parquet", "a.jsonl", "a.tsv.gz"):
        write_table([ROWS[:0], ROWS[:1], ROWS[1:]], name)
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), ROWS)
    lines = Path("a.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == ROWS.to_dict("records")
    text = gzip.decompress(Path("a.tsv.gz").read_bytes()).decode()
    assert text.splitlines() == ["user\titem", f"7\t{2**53 + 1}", "8\t2", "007\t3", "9\t4"]
    with pytest.raises(ValueError, match="must end in"):
        write_table([ROWS], "a.xlsx")
