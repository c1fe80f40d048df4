"""Keeps a paused job's process group from being orphaned, for which the kernel would hang it up.

A group is orphaned when no member has a parent elsewhere in its session, as happens when the shell
that started it exits. If a member is stopped just then, all of them get SIGHUP.
"""

import os
import shutil
import signal
from contextlib import suppress


class Anchor:
    """Two idle processes: a parent in a group of its own, and its child in ours.

    They end when every copy of `line` has closed, so a guard that inherits it keeps them.
    """

    def __init__(self) -> None:
        self._far_end, self.line = os.pipe()
        self.pid: int | None = None

    def drop(self) -> None:
        """Start them, unless that has been done."""
        if self.pid is not None:
            return
        cat, group = shutil.which("cat", path=os.defpath) or "cat", os.getpgrp()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                os.setpgid(0, 0)
                os.dup2(self._far_end, 0)
                os.closerange(1, os.sysconf("SC_OPEN_MAX"))
                for _ in "output", "error":
                    os.set_inheritable(os.open(os.devnull, os.O_WRONLY), True)
                os.chdir("/")
                os.posix_spawn(cat, ["cat"], {}, setpgroup=group)
                os.execve(cat, ["cat"], {})
            finally:
                os._exit(1)

    def close(self) -> None:
        """Let them end. Call it once the guard has."""
        os.close(self._far_end)
        os.close(self.line)
        if self.pid:
            with suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
