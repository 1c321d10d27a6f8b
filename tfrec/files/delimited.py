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
from clevercsv.dialect import SimpleDialect
from pyarrow import csv as arrow_csv

from tfrec.data.limits import MAX_TEXT_LENGTH
from tfrec.files.headers import TOP_ROWS, Wanted, find_header, under_header

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # other code pages can't be told apart reliably
_LONG_SEP = "\x1f"  # stands in for a separator such as ::, as parsers take one character
_SAMPLE_SIZE = 3000  # characters; the sniffer's time grows with them
_READING = {"block_size": 8 * MAX_TEXT_LENGTH, "use_threads": False}  # a row must fit in a block


def decode(data: bytes, encoding: str | None) -> str:
    if encoding:
        return data.decode(encoding)
    if (match := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise ValueError("its encoding is unknown. Give it, as in `encoding='cp1251'`.")
    return str(match)


def read_delimited(text: str, sep: str | None, wanted: Wanted) -> pd.DataFrame:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise ValueError("the file is empty.")
    separators = [sep if len(sep) == 1 else _LONG_SEP] if sep else [*",;\t| ", _LONG_SEP]
    sample = _sample(text).replace(sep if sep and len(sep) > 1 else "::", _LONG_SEP)
    dialect = clevercsv.Detector().detect(sample, separators) or SimpleDialect("", "", "")
    mark, escape = dialect.delimiter or separators[0], "\\" if dialect.escapechar == "\\" else None
    if mark == _LONG_SEP:
        text = text.replace(sep or "::", mark)
    if '"' in text and mark != " " and f"{mark} " in text.partition("\n")[0]:
        text = re.sub(rf'("[^"]*")|({re.escape(mark)}) +', r"\1\2", text)  # as in: 1, "a, b"
    quoted = mark in ",;" or dialect.quotechar == '"'
    if quoted and (line := _line_of_stray_quote(text, mark, escape)):
        if mark in ",;":
            raise ValueError(f'line {line} has a stray quote. Write "a" b as """a"" b".')
        quoted = False
    frame = _parse(text, mark, quoted, escape if quoted else None, wanted)
    frame.attrs["sep"] = mark
    return frame


def _sample(text: str) -> str:
    """Whole lines from the top, and from where a quote and an escaped quote first appear."""
    places = {0, *(text.find(x) for x in ('"', '\t"', '\\"') if '"' in text)}
    starts = sorted(text.rfind("\n", 0, x) + 1 for x in places if x == 0 or x > _SAMPLE_SIZE)
    lines = "\n".join(text[x : x + _SAMPLE_SIZE].rsplit("\n", 1)[0] for x in starts)
    return re.sub("['~\0]", "", lines)  # the sniffer would try the first two as quotes


def _line_of_stray_quote(text: str, mark: str, escape: str | None) -> int | None:
    """A cell that opens with a quote and doesn't close with one would swallow the next rows."""
    if '"' not in text:
        return None
    end, inside = re.escape(mark) + r"\n", r'[^"\\]|\\.|""' if escape else '[^"]|""'
    cells = f'(?s)^(?:(?:"(?:{inside})*" *|[^"{end}][^{end}]*|)(?:[{end}]|$))*'
    whole = pa.array([text], pa.large_string())
    if pc.match_substring_regex(whole, cells + "$")[0].as_py():
        return None
    rest = pc.replace_substring_regex(whole, cells, "")[0].as_py()
    return text.count("\n") - rest.count("\n") + 1


def _parse(text: str, mark: str, quoted: bool, escape: str | None, wanted: Wanted) -> pd.DataFrame:
    head = io.StringIO(text[: csv.field_size_limit()])
    rows = csv.reader(head, delimiter=mark, escapechar=escape, quotechar='"' if quoted else None)
    top = [(row, rows.line_num) for row in islice(rows, TOP_ROWS)]
    width = max(multimode(len(row) for row, _ in top if row))
    place = find_header([row for row, _ in top], width, wanted)
    header, skipped = (None, 0) if place is None else top[place]
    numbers = [str(n + 1) for n in range(len(header) if header else width)]
    dialect = {"delimiter": mark, "quote_char": quoted and '"', "escape_char": escape or False}
    ragged = []

    def check(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(mark + " \t"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = arrow_csv.read_csv(
            pa.py_buffer((text + "\n").encode()),
            arrow_csv.ReadOptions(skip_rows=skipped, column_names=numbers, **_READING),
            arrow_csv.ParseOptions(**dialect, newlines_in_values=True, invalid_row_handler=check),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        line = text.count("\n", 0, f"\n{text}\n".find(f"\n{ragged[0].text}\n")) + 1
        raise ValueError(
            f"line {line} has {ragged[0].actual_columns} cells, and the table {len(numbers)}: "
            f"{ragged[0].text!r:.80}. Mend the line, or give the separator as `sep`."
        ) from None
    return under_header(table, header, wanted)
