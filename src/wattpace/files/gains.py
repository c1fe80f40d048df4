"""Gain files: what a sprint is worth, second by second."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wattpace.errors import InputError
from wattpace.files.table import read_table

RECORDED = {path.stem: path for path in sorted(Path(__file__).with_name("recorded").glob("*.csv"))}


def read_gains(path: Path) -> NDArray[np.float64]:
    """The file's gains in order of their seconds. Each row is one round."""
    table = read_table(path, ("second", "gain"))
    seconds, gains = table.columns["second"], table.columns["gain"]
    table.require("second", np.isfinite(seconds), "a number")
    table.require("gain", np.isfinite(gains) & (gains >= 0), "a number, 0 or more")
    order = np.argsort(seconds, kind="stable")
    is_first = np.ones(len(order), np.bool_)
    is_first[order[1:]] = np.diff(seconds[order]) > 0
    table.require("second", is_first, "each second once")
    if not gains.any():
        raise InputError(f"every gain in {path} is 0, so there is nothing to sprint for")
    return gains[order]


def write_gains(path: Path, gains: NDArray[np.float64]) -> None:
    """Write one row a second, to a file that must not exist yet."""
    rows = "".join(f"{second},{gain:.4f}\n" for second, gain in enumerate(gains))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("second,gain\n" + rows)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Name another with --out"
        ) from error
