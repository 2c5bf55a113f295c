"""What the text of a cell says: a gap, a word, a number or a date, however it is spelled."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from ftfy.fixes import fix_surrogates

from cmikeras._core.delimited import is_number

_ERRORS = "n/a div/0! value! ref! num! name? null! spill! calc! field! blocked! connect! busy!"
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "<na>", "?", "-", "."}
    | {f"#{each}" for each in [*_ERRORS.split(), "unknown!", "python!", "getting_data"]}
)
MAYBE_WORDS = frozenset({"na", "-"})  # Gaps that can also be North America, or the opposite of +.
NO_VALUE = MISSING | {"none", "nat", "--"}  # Among numbers, dates, or yes and no.
GAP_CODES = (-999, -9999, -99999)  # Gaps, if they lie far below a column's other numbers.
GAP_TEXTS = frozenset(map(str, GAP_CODES))  # Among words or dates, they always are.
TRUTH = {"no": "0", "n": "0", "false": "0", "yes": "1", "y": "1", "true": "1"}
SYMBOLS = "$€£¥₹%"

_NUMBERS = {
    mark: re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+|)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, other in (".,", ",.")
}
# Only a number such as 1,250 or 1.250 is valid under both marks, with different values.
_SURE = {
    mark: rf"^[-+]?((\d{{4,}}|0?)[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}|\d+[eE][-+]?\d+)"
    rf"|[1-9]\d{{0,2}}(([{other} ']\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}}))$"
    for mark, other in (".,", ",.")
}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DAY_OR_MONTH = re.compile(r"(\d\d?)[-./](\d\d?)[-./](\d{4}|\d\d)(?= |$)")
DATE = re.compile(
    rf"(\d{{4}}[-./]\d\d?[-./]\d\d?|\d{{4}}-(0[1-9]|1[0-2])$|{DAY_OR_MONTH.pattern}"
    rf"|([a-z]+,? )?(\d\d?\.?[- ]?{_MONTH}|{_MONTH}\.? \d\d?)[-,. ]*(\d{{4}}|(?<=-)\d\d))"
    r"([ t,].*\d:\d\d.*)?"
)
_FOOTER = re.compile(r"((grand )?totals?|sum):?|```")


def fold(text: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-").split())


def is_footer(text: str) -> bool:
    return _FOOTER.fullmatch(fold(text)) is not None


def class_key(text: str) -> str:
    """Equal for all spellings of a class, and empty for a gap."""
    key = fold(text)
    if not is_number(key):
        return "" if key in MISSING else key
    key = key.replace(",", ".")
    # Only whole numbers are merged: as codes, 1.1 and 1.10 can differ.
    return str(int(float(key))) if abs(float(key)) < 2**53 and float(key).is_integer() else key


def cell_text(value: object) -> str:
    """What a value would look like in a file."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if pd.isna(value) is True:
        return ""
    return unicodedata.normalize("NFC", fix_surrogates(str(value))).strip()


def spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The different texts of a column, and each row's place among them."""
    codes, distinct = pd.factorize(column.map(cell_text) if column.dtype == object else column)
    written = [cell_text(value) for value in distinct]
    if (codes < 0).any():
        written.append("")  # A gap has the code -1, and so finds the last text.
    merged, texts = pd.factorize(np.array(written, object))
    return merged[codes], list(texts)


def bare_number(text: str, unit: str) -> str:
    """Without its unit, and with the sign in front where accountants write (5) or 5-."""
    bare = fold(text).replace(unit, "", 1).strip().replace("\u2019", "'")
    return "" if bare in NO_VALUE else re.sub(r"^\((.*?) ?\)$|^(.*\d) ?-$", r"-\1\2", bare)


def number(bare: str, mark: str) -> float | None:
    if not (_NUMBERS[mark].fullmatch(bare) and re.match(r"[-+]?[.,]?\d", bare)):
        return None
    return float(re.sub(rf"[^-+\de{mark}]", "", bare).replace(",", "."))


def decimal_marks(cells: pa.Array | pa.ChunkedArray) -> set[str]:
    """The marks that some cell can only mean as its decimal mark."""
    return {mark for mark in ".," if pc.any(pc.match_substring_regex(cells, _SURE[mark])).as_py()}
