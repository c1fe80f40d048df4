"""The one reader of numeric tables, as people and spreadsheets really save them."""

import csv
import gzip
import io
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from wattpace.errors import InputError
from wattpace.files.numbers import CellError, is_number, parse_cells

MAX_TABLE_BYTES = 512 * 2**20
_MAX_LINES_ABOVE_HEADER = 50
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?![A-Z/0]{3})|```")  # but not a spreadsheet's #N/A or #DIV/0!
_ROWS_PER_BATCH = 500  # small enough that the rows die young, unseen by the garbage collector


@dataclass(frozen=True)
class Table:
    """Columns of numbers by name. A cell left empty is NaN."""

    path: Path
    columns: dict[str, NDArray[np.float64]]
    lines: NDArray[np.int64]

    def require(self, name: str, valid: NDArray[np.bool_], expected: str) -> None:
        """Refuse the first row that is not `valid`, naming its line and what was `expected`."""
        if not valid.all():
            row = int(np.argmin(valid))
            value = self.columns[name][row]
            found = "empty" if math.isnan(value) else f"{value:g}"
            raise InputError(
                f"{self.path}, line {self.lines[row]}: {name} is {found}; give {expected}"
            )


def read_table(path: Path, required: Collection[str], *, keep_others: bool = False) -> Table:
    """Read a CSV file, gzipped or not, whose header holds the `required` lower-case names."""
    text = io.StringIO(_read_text(path), newline=None)
    header_line, delimiter, header = _find_header(path, text, required)
    wanted = [name for name in header if name in required or (name and keep_others)]
    if repeated := [name for name, uses in Counter(wanted).items() if uses > 1]:
        raise InputError(f"{path}, line {header_line}: two columns are named {repeated[0]!r}")

    # Cells repeat, so each column keeps its distinct texts once and parses only those.
    texts: dict[str, dict[str, int]] = {name: defaultdict(count().__next__) for name in wanted}
    codes: dict[str, list[NDArray[np.int32]]] = {name: [] for name in wanted}
    line_batches = []
    rows = _data_rows(path, text, header_line, delimiter, header)
    while batch := list(islice(rows, _ROWS_PER_BATCH)):
        *cells_by_column, line_numbers = zip(*batch, strict=True)
        line_batches.append(np.array(line_numbers, dtype=np.int64))
        for name, cells in zip(header, cells_by_column, strict=True):
            if name in texts:
                codes[name].append(np.fromiter(map(texts[name].__getitem__, cells), np.int32))
    if not line_batches:
        raise InputError(f"{path} has no rows below its header on line {header_line}")

    lines = np.concatenate(line_batches)
    # A column of remarks, or an empty one, is no data.
    wanted = [name for name in wanted if name in required or any(map(is_number, texts[name]))]
    try:
        values = parse_cells({name: list(texts[name]) for name in wanted}, delimiter)
    except CellError as error:
        row = np.argmax(np.concatenate(codes[error.column]) == texts[error.column][error.text])
        raise InputError(f"{path}, line {lines[row]}: {error}") from error
    columns = {name: values[name][np.concatenate(codes[name])] for name in wanted}
    return Table(path, columns, lines)


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error
    if len(content) > MAX_TABLE_BYTES:
        raise InputError(f"{path} holds more than {MAX_TABLE_BYTES >> 20} MiB: split or thin it")
    decoded = from_bytes(content).best()
    if decoded is None:
        raise InputError(f"{path} is not text: save it as CSV")
    return str(decoded)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().casefold())


def _find_header(
    path: Path, text: io.StringIO, required: Collection[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(text, _MAX_LINES_ABOVE_HEADER), start=1):
        for delimiter in _DELIMITERS:
            head = line[: csv.field_size_limit()]
            cells = next(csv.reader([head], delimiter=delimiter, skipinitialspace=True))
            names = [_column_name(cell) for cell in cells]
            if set(required) <= set(names):
                return number, delimiter, names
    raise InputError(
        f"{path} has no header with the columns {', '.join(required)} "
        f"in its first {_MAX_LINES_ABOVE_HEADER} lines"
    )


def _data_rows(
    path: Path, text: io.StringIO, header_line: int, delimiter: str, header: Sequence[str]
) -> Iterator[list[str | int]]:
    """Each row's cells, as many as the header has, and then its line number."""
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    width = len(header)
    try:
        for cells in reader:
            line = header_line + reader.line_num
            # Most rows are whole and open with a digit, and need none of these checks.
            if len(cells) != width or not cells[0][:1].isdigit():
                names = [_column_name(cell) for cell in cells]
                if not any(names) or names == header or _COMMENT.match(cells[0]):
                    continue
                if any(names[width:]):
                    raise InputError(
                        f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
                        "If commas mark decimals, save the file with semicolons between cells"
                    )
                cells = (cells + [""] * width)[:width]
            yield [*cells, line]
    except csv.Error as error:
        raise InputError(f"{path}, line {header_line + reader.line_num}: {error}") from error
