"""An emulated machine that draws power for as long as a block lasts, with a process on it."""

import os
import signal
import threading
from contextlib import suppress


class Powered:
    """`power` runs in a thread until `_stop` is set. The process's group is then ended."""

    def __init__(self, power):
        self.process, self._stop = None, threading.Event()
        self._thread = threading.Thread(target=power)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
