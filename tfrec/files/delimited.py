"""Delimited text as a table of strings."""

import csv
import io
import re
from itertools import islice
from statistics import multimode

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrec.data.limits import MAX_TEXT_LENGTH
from tfrec.files.headers import SPACES, TOP_ROWS, Wanted, find_header, under_header

# With more code pages to choose from, Western text is often taken for one of the others.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_LONG_SEP = "\x1f"  # stands in for a separator such as ::, as parsers take one byte
_SAMPLE_LINES, _SAMPLE_BYTES = 15, 4000  # the sniffer's time grows with both


def to_utf8(data: bytes, encoding: str | None) -> bytes:
    if encoding or data.isascii():
        return data.decode(encoding).encode() if encoding else data
    found = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if found == "Windows-1252" and re.search(rb"[\x80-\xff]{4}", data):  # no Western word has this
        raise ValueError("its encoding is unclear. Give it, as in `encoding='cp1251'`.")
    return data if found == "utf-8" else data.decode(found or "utf-8").encode()


def read_delimited(data: bytes, sep: str | None, wanted: Wanted) -> pd.DataFrame:
    data = data.removeprefix("\ufeff".encode())
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    if not data or data.isspace():
        raise ValueError("the file is empty.")
    sep = sep or _separator(data)
    mark = sep if len(sep.encode()) == 1 else _LONG_SEP
    data = data if mark == sep else data.replace(sep.encode(), mark.encode())
    if b'"' in data and mark != " " and f"{mark} ".encode() in data[: data.find(b"\n")]:
        data = re.sub(f'("[^"]*")|({re.escape(mark)}) +'.encode(), rb"\1\2", data)  # 1, "a, b"
    frame = _parse(data, mark, *_quoting(data, mark), wanted)
    frame.attrs["sep"] = sep
    return frame


def _separator(data: bytes) -> str:
    lines = data[:_SAMPLE_BYTES].decode(errors="ignore").rsplit("\n", 1)[0].split("\n")
    lines = list(filter(None, lines))[:_SAMPLE_LINES]
    # The sniffer would take ', ~ and \ for quoting, and the spaces of plain text for separators.
    sample = re.sub(r"""\\"|['~\\\0]""", "", "\n".join(lines)).replace("::", _LONG_SEP)
    marks = [*",;\t|", _LONG_SEP, *" " * (len({line.count(" ") for line in lines}) == 1)]
    dialect = clevercsv.Detector().detect(sample, marks)
    return ((dialect and dialect.delimiter) or ",").replace(_LONG_SEP, "::")


def _quoting(data: bytes, mark: str) -> tuple[str, str]:
    """The quote and escape characters. A quote that doesn't close would swallow the next rows.

    So quotes count only if they enclose whole cells throughout the file. If they don't, they are
    text in a file with tabs or the like, which often has no quoting, and an error in CSV.
    """
    if b'"' not in data:
        return "", ""
    whole, is_csv, sep = pa.scalar(data, pa.large_binary()), mark in ",;", re.escape(mark)
    for escape, inner in (("", '[^"{}]|""'), ("\\", r'[^"\\{}]|\\.|""')):
        # Outside CSV, what has both a line end and a separator is rows, and not one cell.
        quoted = "|".join(f'"(?:{inner.format(x)})*" *' for x in ([""] if is_csv else [sep, "\n"]))
        cells = f'(?s)^(?:(?:{quoted}|[^"{sep}\n][^{sep}\n]*|)(?:[{sep}\n]|$))*'
        if pc.match_substring_regex(whole, cells + "$").as_py():
            return '"', escape
    if is_csv:
        rest = pc.replace_substring_regex(whole, cells, "").as_py()
        line = data.count(b"\n") - rest.count(b"\n") + 1
        raise ValueError(f'line {line} has a stray quote. Write "a" b as """a"" b".')
    return "", ""


def _parse(data: bytes, mark: str, quote: str, escape: str, wanted: Wanted) -> pd.DataFrame:
    head = io.StringIO(data[: csv.field_size_limit()].decode(errors="ignore"))
    rows = csv.reader(head, delimiter=mark, quotechar=quote or None, escapechar=escape or None)
    top = [(row, rows.line_num) for row in islice(rows, TOP_ROWS)]
    width = max(multimode(len(row) for row, _ in top if row), default=1)
    place = find_header([row for row, _ in top], width, wanted)
    header, skipped = (None, 0) if place is None else top[place]
    names, ragged = [str(n) for n in range(len(header) if header else width)], []

    def on_ragged(row: pa.csv.InvalidRow) -> str:
        ragged.extend([row] if row.text.strip(mark + " \t") else [])
        return "error" if ragged else "skip"

    # A row must fit in a block, and a character has up to four bytes.
    reading = {"skip_rows": skipped, "column_names": names, "block_size": 4 * MAX_TEXT_LENGTH}
    dialect: dict = {
        "delimiter": mark,
        "quote_char": quote or False,
        "escape_char": escape or False,
    }
    dialect |= {"newlines_in_values": bool(quote), "invalid_row_handler": on_ragged}
    types = {
        "column_types": dict.fromkeys(names, pa.large_string()),
        "check_utf8": not data.isascii(),
    }
    types |= {"null_values": [""], "strings_can_be_null": True}
    source = pa.py_buffer(data if data.endswith(b"\n") else data + b"\n")
    try:
        options = pa.csv.ReadOptions(**reading), pa.csv.ParseOptions(**dialect)
        table = pa.csv.read_csv(source, *options, pa.csv.ConvertOptions(**types))
    except pa.ArrowInvalid:
        if not ragged:
            raise
        line = data.count(b"\n", 0, (b"\n%b\n" % data).find(f"\n{ragged[0].text}\n".encode())) + 1
        raise ValueError(
            f"line {line} has {ragged[0].actual_columns} cells, and the table {len(names)}: "
            f"{ragged[0].text!r:.80}. Mend the line, or give the right `sep`."
        ) from None
    spaces = "".join(x for x in SPACES if x != mark and x.encode()[-1] in data)  # to save time
    return under_header(table.to_pandas(), header, wanted, spaces)
