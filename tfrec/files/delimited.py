"""Delimited text as a table of strings."""

import csv
import io
import re
from itertools import islice
from statistics import multimode

import charset_normalizer
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrec.data.limits import MAX_TEXT_LENGTH
from tfrec.files.headers import SPACES, TOP_ROWS, Wanted, find_header, under_header

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # other code pages can't be told apart reliably
_LONG_SEP = "\x1f"  # stands in for a separator such as ::, as parsers take one character
_SAMPLE_LINES, _SAMPLE_BYTES = 15, 4000  # the sniffer's time grows with both


def to_utf8(data: bytes, encoding: str | None) -> bytes:
    if encoding:
        return data.decode(encoding).encode()
    if (text := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise ValueError("its encoding is unknown. Give it, as in `encoding='cp1251'`.")
    return data if text.encoding == "utf_8" else str(text).encode()


def read_delimited(data: bytes, sep: str | None, wanted: Wanted) -> pd.DataFrame:
    data = data.removeprefix("\ufeff".encode())
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    if not data or data.isspace():
        raise ValueError("the file is empty.")
    long_sep = sep if sep and sep[1:] else "::"
    marks = [sep.replace(long_sep, _LONG_SEP)] if sep else [*",;\t| ", _LONG_SEP]
    found = clevercsv.Detector().detect(_sample(data).replace(long_sep, _LONG_SEP), marks)
    mark, quote, escape = (
        (found.delimiter, found.quotechar, found.escapechar) if found else [""] * 3
    )
    mark, escape = mark or marks[0], "\\" if escape == "\\" else ""
    if mark == _LONG_SEP:
        data = data.replace(long_sep.encode(), mark.encode())
    if b'"' in data and mark != " " and f"{mark} ".encode() in data[: data.find(b"\n")]:
        data = re.sub(f'("[^"]*")|({re.escape(mark)}) +'.encode(), rb"\1\2", data)  # 1, "a, b"
    # CSV always has quoting. Files with other separators often have none, and quotes as text.
    quote = '"' if mark in ",;" else quote
    if quote and b'"' in data and (line := _line_of_stray_quote(data, mark, escape)):
        if mark in ",;":
            raise ValueError(f'line {line} has a stray quote. Write "a" b as """a"" b".')
        quote = ""
    frame = _parse(data, mark, quote, escape if quote else "", wanted)
    frame.attrs["sep"] = mark
    return frame


def _sample(data: bytes) -> str:
    """Whole lines from the top, and from where a quote and an escaped quote first appear."""
    places = [0, *(data.find(x) for x in (b'"', b'\\"') if x[0] in data)]
    lines, end = [], 0
    for start in (data.rfind(b"\n", 0, max(place, 0)) + 1 for place in places):
        if start >= end:
            more = data[start : start + _SAMPLE_BYTES].rsplit(b"\n", 1)[0].split(b"\n")
            lines += more[:_SAMPLE_LINES]
            end = start + len(b"\n".join(more[:_SAMPLE_LINES]))
    # The sniffer would try ' and ~ as quotes.
    return b"\n".join(lines).translate(None, b"'~\0").decode(errors="ignore")


def _line_of_stray_quote(data: bytes, mark: str, escape: str) -> int | None:
    """A cell that opens with a quote and doesn't close with one would swallow the next rows."""
    end, inside = re.escape(mark) + r"\n", r'[^"\\]|\\.|""' if escape else '[^"]|""'
    cells = f'(?s)^(?:(?:"(?:{inside})*" *|[^"{end}][^{end}]*|)(?:[{end}]|$))*'
    whole = pa.scalar(data, pa.large_binary())
    if pc.match_substring_regex(whole, cells + "$").as_py():
        return None
    return data.count(b"\n") - pc.replace_substring_regex(whole, cells, "").as_py().count(b"\n") + 1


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

    # A row must fit in a block.
    reading = {"skip_rows": skipped, "column_names": names, "block_size": 8 * MAX_TEXT_LENGTH}
    dialect = {"delimiter": mark, "quote_char": quote or False, "escape_char": escape or False}
    dialect |= {"newlines_in_values": b'"' in data, "invalid_row_handler": on_ragged}
    types = {"column_types": dict.fromkeys(names, pa.large_string()), "check_utf8": False}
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
