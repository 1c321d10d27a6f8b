"""Delimited text as a table of strings."""

import codecs
import csv
import io
import re
import warnings
from functools import partial
from itertools import filterfalse, islice
from statistics import multimode

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from tfrec.data.limits import MAX_TEXT_LENGTH
from tfrec.files.headers import TOP_ROWS, Wanted, find_header, under_header

_ENCODINGS = ["utf-8", "utf-16", *(f"cp125{n}" for n in range(8)), "gbk", "big5", "cp932", "cp949"]
_ODDS = {"Windows-1252": 1.5}  # at even odds, much Italian and German is taken for something else
_EVIDENCE_LINES = 200  # of those that are not ASCII; the detector scores only a file's start
_LONG_SEP = "\x1f"  # stands in for a separator such as ::, as parsers take one byte
_SAMPLE_LINES, _SAMPLE_BYTES = 15, 4000  # the sniffer's time grows with both
_BLOCK_BYTES = 4 * MAX_TEXT_LENGTH  # a row must fit in a block, and a character has up to 4 bytes


def to_utf8(data: bytes, encoding: str | None, name: str) -> bytes:
    """Unicode proves itself. A code page is only a guess, so it is announced or refused."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if encoding or data.isascii():
        return data.decode(encoding).removeprefix("\ufeff").encode() if encoding else data
    lines = io.BytesIO(data)
    sample = b"".join([next(lines), *islice(filterfalse(bytes.isascii, lines), _EVIDENCE_LINES)])
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    best = max(guesses, key=lambda x: x["confidence"] * _ODDS.get(str(x["encoding"]), 1))
    found, western = best["encoding"] or "utf-8", sample.decode("cp1252", "replace")
    if found.lower().startswith("utf"):
        return data if found == "utf-8" else data.decode(found).encode()
    if sample.decode(found, "replace") != western:
        raise ValueError(f"its encoding is unclear. Give it, as in `encoding='{found}'`.")
    word = next(filterfalse(str.isascii, re.split(r"[\0- ,;:|]", western)))
    message = f"{name} was read as Windows-1252. If {word!r:.80} is wrong, give `encoding`."
    warnings.warn(message, UnicodeWarning, stacklevel=1)
    return data.decode("cp1252").encode()


def read_delimited(data: bytes, sep: str | None, wanted: Wanted) -> pd.DataFrame:
    if not data or data.isspace():
        raise ValueError("the file is empty.")
    sep = sep or _separator(data[:_SAMPLE_BYTES].decode(errors="ignore"))
    if len(sep.encode()) > 1:
        data, sep = data.replace(sep.encode(), _LONG_SEP.encode()), _LONG_SEP
    if b'"' in data and sep != " " and re.match(f"[^\r\n]*{re.escape(sep)} ".encode(), data):
        data = re.sub(f'("[^"]*")|({re.escape(sep)}) +'.encode(), rb"\1\2", data)  # 1, "a, b"
    dialect = _dialect(data, sep)
    quote, escape = dialect.quote_char or None, dialect.escape_char or None
    head = io.StringIO(data[: csv.field_size_limit()].decode(errors="ignore"), newline="")
    rows = csv.reader(head, delimiter=sep, quotechar=quote, escapechar=escape)
    top = [(row, rows.line_num) for row in islice(rows, TOP_ROWS)]
    width = max(multimode(len(row) for row, _ in top if row), default=1)
    place = find_header([row for row, _ in top], width, wanted)
    header, skipped = (None, 0) if place is None else top[place]
    frame = under_header(_cells(data, dialect, skipped, len(header or ()) or width), header, wanted)
    frame.attrs["sep"] = sep
    return frame


def _separator(head: str) -> str:
    lines = list(filter(None, head.splitlines()[:-1] or [head]))[:_SAMPLE_LINES]
    evenly_spaced = len({line.count(" ") for line in lines}) == 1  # unlike plain text
    marks = [*",;\t|", _LONG_SEP, *" " * evenly_spaced]
    dialects = [SimpleDialect(mark, quote, "") for mark in marks for quote in ('"', "")]
    sample = "\n".join(lines).replace("::", _LONG_SEP).replace("\0", "")
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda x: scores[x].Q or 0).delimiter).replace(_LONG_SEP, "::")


def _dialect(data: bytes, sep: str) -> pa.csv.ParseOptions:
    """Quotes count only if they enclose whole cells throughout, or one could swallow the next rows.

    Otherwise they are text in a file with tabs or the like, and an error in CSV.
    """
    options = partial(pa.csv.ParseOptions, delimiter=sep)
    if b'"' not in data:
        return options(quote_char=False)
    buffers = [None, pa.array([0, len(data)]).buffers()[1], pa.py_buffer(data)]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)  # the file as one cell, uncopied
    is_csv, ends = sep in ",;", re.escape(sep) + "\r\n"
    # What a quoted cell must lack. Outside CSV, several lines with separators are really rows.
    one_line, any_lines = ["\r\n"], [""] if is_csv else ["\r\n", re.escape(sep)]
    for escape, barred in ((False, one_line), (False, any_lines), ("\\", any_lines)):
        inner = r'[^"\\{}]|\\.|""' if escape else '[^"{}]|""'
        quoted = "|".join(f'"(?:{inner.format(x)})*" *' for x in barred)
        cells = f'(?s)^(?:(?:{quoted}|[^"{ends}][^{ends}]*|)(?:[{ends}]|$))*'
        if pc.match_substring_regex(whole, cells + "$")[0].as_py():
            return options(escape_char=escape, newlines_in_values=barred is any_lines)
    if not is_csv:
        return options(quote_char=False)
    rest = pc.replace_substring_regex(whole, cells, "")[0].as_py()
    line = len(data[: len(data) - len(rest) + 1].splitlines())
    raise ValueError(f'line {line} has a stray quote. Write "a" b as """a"" b".')


def _cells(data: bytes, dialect: pa.csv.ParseOptions, skipped: int, width: int) -> pa.Table:
    names, ragged = [str(n) for n in range(width)], []

    def on_ragged(row: pa.csv.InvalidRow) -> str:
        ragged.extend([row] if row.text.strip(dialect.delimiter + " \t") else [])
        return "error" if ragged else "skip"

    dialect.invalid_row_handler = on_ragged
    layout = pa.csv.ReadOptions(skip_rows=skipped, column_names=names, block_size=_BLOCK_BYTES)
    types = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    types.null_values, types.strings_can_be_null, types.check_utf8 = [""], True, not data.isascii()
    try:
        source = pa.py_buffer(data if data.endswith(b"\n") else data + b"\n")
        return pa.csv.read_csv(source, layout, dialect, types)
    except pa.ArrowInvalid:
        lines = re.split("\r\n?|\n", data.decode())  # this raises if the encoding is the cause
        if not ragged:
            raise
        row, text = ragged[0], re.split("[\r\n]", ragged[0].text)[0]
        raise ValueError(
            f"line {lines.index(text, skipped) + 1} has {row.actual_columns} cells, and the table "
            f"{width}: {text!r:.80}. Mend the line, or give the right `sep`."
        ) from None
