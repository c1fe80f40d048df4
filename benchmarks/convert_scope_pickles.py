"""Turn the SCOPE authors' published recordings into trace files.

    python benchmarks/convert_scope_pickles.py --out DATA/hibench bayes.pkl kmeans.pkl ...

The recordings are in `data/` of github.com/kim1031/scope (Kim, Ding, Pervaiz, Hoffmann and
Carbin). A pickle can run any code when it is loaded. Here nothing that it names is imported or
called: each name becomes an inert record of its arguments, and the arrays are read from those.
"""

import argparse
import csv
import gzip
import pickle
from pathlib import Path

import numpy as np


class Inert:
    """Stands in for every class and function that a pickle names."""

    state = None

    def __new__(cls, *arguments):
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state):
        self.state = state


class InertUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return type(name, (Inert,), {})


def array(record):
    """The array that numpy would have rebuilt."""
    _, shape, dtype, is_fortran, content = record.state
    if isinstance(content, list):
        return np.array(content, dtype=object).reshape(shape)
    values = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return values.reshape(shape, order="F" if is_fortran else "C")


def columns(frame):
    """A pandas frame's columns by name."""
    _, blocks, names, _ = frame.state["_mgr"].state
    return {
        name: values
        for block, index in zip(blocks, names, strict=True)
        for name, values in zip(array(index.arguments[1]["data"]), array(block), strict=True)
    }


def rows(path):
    """A trace file's rows. A recording is [settings, run times, joules, watts]."""
    with path.open("rb") as file:
        frame, _, _, watts = InertUnpickler(file).load()
    table = columns(frame)
    settings = zip(
        table["cpufreq"] / 1e6,
        table["uncore_max"] / 10,
        (table["hyperthreading"] == "on").astype(int),
        table["sockets"],
        table["cores"],
        strict=True,
    )
    return [
        [*setting, second, f"{reading:.2f}"]
        for setting, run in zip(settings, watts, strict=True)
        for second, reading in enumerate(array(run))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pickles", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the trace files")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for path in options.pickles:
        try:
            trace = rows(path)
        except (OSError, EOFError, pickle.PickleError, AttributeError, LookupError) as error:
            parser.error(f"{path} is not one of the published recordings: {error}")
        except (TypeError, ValueError):
            parser.error(f"{path} is not one of the published recordings")
        target = options.out / f"{path.stem}.csv.gz"
        with gzip.open(target, "wt", newline="") as file:
            header = ["cpu_ghz", "uncore_ghz", "smt", "sockets", "cores", "second", "watts"]
            csv.writer(file, lineterminator="\n").writerows([header, *trace])
        print(target)


if __name__ == "__main__":
    main()
