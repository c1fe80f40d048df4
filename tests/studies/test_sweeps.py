import os
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from tests.studies.functions import draw, hang_once, refuse
from wattpace.errors import InputError, MachineError
from wattpace.rack import Scenario, Tenants
from wattpace.studies import cluster as cluster_module
from wattpace.studies import grid, sweep
from wattpace.studies.fingerprints import fingerprint

DATA = np.arange(5000.0)  # large enough to be sent once for all tasks


def expected(seeds, data=DATA):
    return [draw(seed, data) | {"values": draw(seed, data)["values"].tolist()} for seed in seeds]


def test_results_come_in_order_and_equal_tasks_run_once(cluster, tmp_path):
    log, seeds, reports = tmp_path / "log", [2, 0, 1, 2, 0], []
    tasks = grid(seed=seeds, data=[DATA], log=[str(log)])
    results = sweep(
        draw, tasks, scheduler=cluster.address, progress=lambda *both: reports.append(both)
    )
    assert results == expected(seeds)
    assert sorted(log.read_text().split()) == ["0", "1", "2"]
    assert reports == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_resumes_after_an_interruption_but_not_with_other_data(cluster, tmp_path):
    run = partial(sweep, draw, journal=tmp_path / "runs.sqlite", scheduler=cluster.address)
    tasks, reports = grid(seed=range(8), data=[DATA]), []

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tasks, progress=interrupt)
    assert run(tasks, progress=lambda done, _: reports.append(done)) == expected(range(8))
    assert reports == [5, 6, 7, 8]
    assert run(grid(seed=range(8), data=[-DATA])) == expected(range(8), -DATA)


def test_survives_a_worker_killed_in_a_run(cluster, tmp_path):
    marker = tmp_path / "worker"
    tasks = grid(seed=range(12), data=[DATA], marker=[str(marker)])
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sweep, hang_once, tasks, scheduler=cluster.address)
        while not marker.is_symlink():
            assert not running.done(), running.result()
            time.sleep(0.02)
        (lost,) = [one for one in cluster.workers if str(one.pid) == marker.readlink().name]
        lost.kill()
        cluster.add_worker()
        assert running.result() == expected(range(12))


def test_arguments_reach_the_function_as_they_are(cluster):
    tasks = [{"function": (len, "abc"), "key": {"a": [(1, 2)]}}]
    assert sweep(lambda **task: repr(task), tasks, scheduler=cluster.address) == [repr(tasks[0])]


def test_a_failed_run_raises_its_own_error(cluster):
    with pytest.raises(InputError, match="value is 7"):
        sweep(refuse, [{"value": 7}], scheduler=cluster.address)
    with pytest.raises(InputError, match="returned a set"):
        sweep(lambda: {1}, [{}], scheduler=cluster.address)


def test_refuses_workers_with_other_code(cluster, monkeypatch):
    monkeypatch.setattr(cluster_module, "methods_fingerprint", lambda: "another")
    with pytest.raises(MachineError, match="another version"):
        sweep(draw, grid(seed=[0], data=[DATA]), scheduler=cluster.address)


@pytest.mark.parametrize("scheme", ["tcp", "tls", "misspelt"])
def test_names_a_scheduler_that_it_cannot_reach(scheme, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match=address):
            sweep(refuse, [{"value": 1}], scheduler=address)


def test_leaves_alone_a_file_that_is_not_its_journal(tmp_path):
    text, database = tmp_path / "notes.txt", tmp_path / "other.sqlite"
    text.write_text("not a database\n" * 20)
    with closing(sqlite3.connect(database)) as other:
        other.execute("CREATE TABLE mine (a)")
    for path in (text, database):
        before = path.read_bytes()
        with pytest.raises(InputError, match=path.name):
            sweep(refuse, [{"value": 1}], journal=path)
        assert path.read_bytes() == before


def test_an_axis_of_text_is_not_split_into_letters():
    with pytest.raises(InputError, match=r"\['pacs'\]"):
        grid(policy="pacs")


def test_fingerprints_tell_values_apart():
    def scaled(factor):
        class Local:
            scale = factor

        return Local, lambda value: factor * value

    rack = Scenario(tenants=[Tenants(workload="M4")])
    changed = DATA.copy()
    changed[2500] += 1
    values = [1, 1.0, True, "1", None, [1], (1,), {1}, {"a": 1}, [["a", 1]], b"1", DATA, changed]
    values += [DATA.reshape(2, -1), *scaled(1), *scaled(2), partial(draw, 1), partial(draw, 2)]
    values += [rack, rack.replace(seed=1), rack.replace(tenants=[Tenants(workload="M5")])]
    assert len(set(map(fingerprint, values))) == len(values)


def test_a_path_stands_for_its_content(tmp_path):
    file = tmp_path / "gains.csv"
    seen = set()
    for content in ("1", "2"):
        file.write_text(content)
        seen |= {fingerprint(file), fingerprint(tmp_path)}
    assert len(seen) == 4


def test_fingerprints_are_the_same_in_another_process():
    value = "[Scenario(tenants=[Tenants(workload='Q1')], seed=1, epochs=2), {'a', 'b', 'c'}]"
    script = (
        "from wattpace.rack import *; from wattpace.studies.fingerprints import fingerprint; "
        f"print(fingerprint({value}))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == fingerprint(eval(value))
