"""The numbers in a table's cells, with the decimal mark decided once for the whole table."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_EMPTY = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_SWITCHES = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
_SPACING = re.compile(r"^'|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class CellError(ValueError):
    """A cell that is not a number, or could be two."""

    def __init__(self, column: str, text: str, cause: str) -> None:
        super().__init__(f"{column} is {text[:40]!r}, {cause}")
        self.column = column
        self.text = text


def parse_cells(
    texts: Mapping[str, Sequence[str]], delimiter: str
) -> dict[str, NDArray[np.float64]]:
    """Each column's texts as numbers, NaN where they are empty."""
    tidy = {column: list(map(_tidied, cells)) for column, cells in texts.items()}
    mark = _decimal_mark(tidy, delimiter)
    return {
        column: np.array(
            [_number(column, *cell, mark) for cell in zip(texts[column], tidy[column], strict=True)]
        )
        for column in texts
    }


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark, or a switch such as `on`."""
    cell = _tidied(text)
    return cell in _SWITCHES or any(pattern.fullmatch(cell) for pattern in _WITH_MARK.values())


def _tidied(text: str) -> str:
    return _SPACING.sub("", text.strip().lower()).replace("−", "-")


def _decimal_mark(tidy: Mapping[str, Sequence[str]], delimiter: str) -> str | None:
    """The mark of the first cell that only one mark fits: `1,5` tells, but `1,500` does not."""
    marked = [cell for cells in tidy.values() for cell in cells if "." in cell or "," in cell]
    for cell in marked:
        fitting = [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(cell)]
        if len(fitting) == 1:
            return fitting[0]
    # Where decimals take a comma, spreadsheets put semicolons between cells.
    return None if delimiter == ";" or any("," in cell for cell in marked) else "."


def _number(column: str, text: str, cell: str, mark: str | None) -> float:
    if not _WITH_MARK[mark or "."].fullmatch(cell):
        if cell in _EMPTY or cell in _SWITCHES:
            return _SWITCHES.get(cell, math.nan)
        if is_number(cell):
            raise CellError(column, text, f"but other cells mark decimals with {mark!r}: use one")
        raise CellError(column, text, "which is not a number")
    if mark is None and not cell.lstrip("+-").replace("e", "", 1).isdigit():
        raise CellError(
            column, text, "whose mark may mean decimals or thousands: add or drop a digit or mark"
        )
    return float(cell.replace(".", "").replace(",", ".") if mark == "," else cell.replace(",", ""))
