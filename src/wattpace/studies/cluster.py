"""Calls on a Dask cluster: a private one on this machine, or the one at an address."""

# mypy: allow-untyped-calls
import logging
import os
import pickle
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import cryptography  # noqa: F401  Dask makes its certificates with it, and would miss it later
import dask.config
from distributed import Client, KilledWorker, LocalCluster, Security, as_completed
from distributed.comm.addressing import get_address_host_port
from distributed.comm.core import CommClosedError

from wattpace.errors import InputError, MachineError
from wattpace.studies.fingerprints import methods_fingerprint

_CONNECT_TIMEOUT_S = 10
_SHARED_BYTES = 10_000  # a smaller argument is cheaper to send with each task
_LOCAL_CONFIG = {
    # Both take a share of every core, to feed a dashboard that is not served.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
}
_log = logging.getLogger(__name__)

Task = Mapping[str, Any]


@contextmanager
def connect(scheduler: str | None, workers: int | None, tasks: int) -> Iterator[Client]:
    """A client of the scheduler, or of worker processes that end with the block."""
    with ExitStack() as stack:
        target = scheduler or stack.enter_context(
            _local_cluster(min(workers or len(os.sched_getaffinity(0)), tasks))
        )
        try:
            if scheduler:
                _check_address(scheduler)
            client = Client(target, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler!r} ({error}): "
                "give the address that `dask scheduler` prints, such as tcp://HOST:8786"
            ) from error
        stack.callback(client.close)
        if not client.nthreads():
            _log.warning("The scheduler has no workers yet. Waiting for one.")
        yield client


def _check_address(scheduler: str) -> None:
    """Dask's client finds these faults too, but then hangs as it is cleaned up."""
    get_address_host_port(scheduler)
    if scheduler.startswith("tls:") and not Security().get_connection_args("client")["ssl_context"]:
        raise ValueError("Dask's configuration holds no TLS certificates")


@contextmanager
def _local_cluster(workers: int) -> Iterator[LocalCluster]:
    with (
        dask.config.set(_LOCAL_CONFIG),
        TemporaryDirectory(prefix="wattpace-") as scratch,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            # A scheduler runs any code it is sent, and every user of a machine can reach loopback.
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=scratch,
            # Ctrl-C reaches the workers too, and each would answer with a traceback.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
            memory_limit=0,  # Dask's equal shares would end one large run while memory is free
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def call_all(
    client: Client, function: Callable[..., str], tasks: Mapping[str, Task]
) -> Iterator[tuple[str, str]]:
    """Yield each task's key and `function(**task)`, as they finish."""
    sweep_id, methods = uuid.uuid4().hex, methods_fingerprint()
    try:
        shared = _send_shared(client, tasks)
        keys = {}
        for key, task in tasks.items():
            sent = {name: shared[id(value)] for name, value in task.items() if id(value) in shared}
            own = {name: value for name, value in task.items() if name not in sent}
            # As bytes, so that Dask does not read a user's tuples and strings as its own graph.
            call = cloudpickle.dumps((function, own))
            keys[client.submit(_call, methods, call, sent, key=("run", sweep_id, key))] = key
        # A result that is let go is not computed again when its worker is lost.
        for future in as_completed(keys, loop=client.loop):
            yield keys.pop(future), future.result()
    except KilledWorker as error:
        raise MachineError(
            "one run ended every worker that tried it, most likely for lack of memory: "
            "use fewer workers, or give them more memory"
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise MachineError("the Dask scheduler was lost: run this again to resume") from error


def _send_shared(client: Client, tasks: Mapping[str, Task]) -> dict[int, Any]:
    """A future for each large argument of several tasks, by its `id`, so that it travels once."""
    arguments = [value for task in tasks.values() for value in task.values()]
    uses = Counter(map(id, arguments))
    repeated = {id(value): value for value in arguments if uses[id(value)] > 1}
    # Not `scatter`: the scheduler can run a task again, but scattered data dies with its worker.
    return {
        identity: client.submit(pickle.loads, content, pure=False)
        for identity, value in repeated.items()
        if len(content := cloudpickle.dumps(value)) >= _SHARED_BYTES
    }


def _call(methods: str, call: bytes, shared: Task) -> str:
    if methods != methods_fingerprint():
        raise MachineError(
            "a worker has another version of wattpace, so its results could differ: "
            "install this one on every worker, and restart them"
        )
    function, own = pickle.loads(call)
    return str(function(**own, **shared))
