"""Run one function on many sets of arguments."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from wattpace.errors import InputError, needs_extra
from wattpace.studies.finished import open_finished_runs

Tasks = Sequence[Mapping[str, Any]]
Sweep = Callable[[Callable[..., Any], Tasks], list[Any]]
"""`sweep`, with its options already given."""


def grid(**axes: Iterable[Any]) -> list[dict[str, Any]]:
    """Every combination of the axes' values, with the last axis changing fastest."""
    for name, values in axes.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"{name} is {values!r}: give a list of values, such as [{values!r}]")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def sweep(
    function: Callable[..., Any],
    tasks: Iterable[Mapping[str, Any]],
    *,
    journal: Path | str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Any]:
    """Return `function(**task)` for each task, in order. Equal tasks are run once.

    Args:
        function: Returns what JSON can hold, or numpy's numbers and arrays, and depends only on
            its arguments. A run is repeated if its worker is lost.
        tasks: Each run's keyword arguments.
        journal: A file that keeps finished runs. A later sweep takes up those whose function,
            arguments and data are unchanged.
        scheduler: A Dask scheduler's address. By default the runs share this machine's cores.
        workers: The number of processes on this machine. By default, one for each CPU.
        progress: Called with the number of runs that are done, and their total.
    """
    with needs_extra("studies"):
        from wattpace.studies.cluster import call_all, connect
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}: give 1 or more")
    if workers and scheduler:
        raise InputError("a scheduler has its own workers: give workers or a scheduler, not both")
    tasks = list(tasks)
    keys = _keys(function, tasks)
    report = progress or (lambda done, total: None)
    with open_finished_runs(Path(journal) if journal else None) as finished:
        results = {key: result for key in keys if (result := finished.get(key))}
        missing = {key: task for key, task in zip(keys, tasks, strict=True) if key not in results}
        total = len(results) + len(missing)
        report(len(results), total)
        if missing:
            with connect(scheduler, workers, len(missing)) as client:
                for key, result in call_all(client, partial(_as_json, function), missing):
                    finished.put(key, result)
                    results[key] = result
                    report(len(results), total)
    return [json.loads(results[key]) for key in keys]


def _keys(function: Callable[..., Any], tasks: Tasks) -> list[str]:
    from wattpace.studies.fingerprints import fingerprint, methods_fingerprint

    code = [methods_fingerprint(), fingerprint(function)]
    arguments = {id(value): value for task in tasks for value in task.values()}
    digests = {identity: fingerprint(value) for identity, value in arguments.items()}
    return [
        fingerprint([code, {name: digests[id(task[name])] for name in sorted(task)}])
        for task in tasks
    ]


def _as_json(function: Callable[..., Any], /, **task: Any) -> str:
    """Every result goes through JSON, so a resumed sweep returns just what a fresh one does."""
    return json.dumps(function(**task), default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(
        f"a run returned a {type(value).__name__}: return numbers, text, arrays, lists or dicts"
    )
