"""Servers on loopback for tests."""

import asyncio
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from tests.governor.runs import eventually

wait_for = partial(eventually, timeout_s=60)


@contextmanager
def served(listener, app, background=None):
    """Serve from a thread, and yield the URL."""
    stop = threading.Event()

    async def until_stopped():
        task = asyncio.create_task(background()) if background else None
        while not stop.is_set():
            await asyncio.sleep(0.02)
        if task:
            task.cancel()

    thread = threading.Thread(target=listener.serve, args=(app, until_stopped))
    thread.start()
    try:
        yield listener.url
    finally:
        stop.set()
        thread.join()


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    if not shutil.which("openssl"):
        pytest.skip("install openssl to run the TLS tests")
    certificate, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return certificate, key
