"""How fast the job is going, by the best measure to be had."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wattpace.errors import MachineError
from wattpace.machine.processes import ProcessSet
from wattpace.machine.progress.perf import Everything, PerfCounter, instruction_events
from wattpace.machine.progress.reported import Reports

Choice = Literal["auto", "instructions", "reported", "cpu-time"]
_UNITS = {
    "instructions": "instructions",
    "reported": "units that the job reports",
    "cpu-time": "CPU-seconds, times GHz where frequency is a knob",
}


def describe_source(source: str) -> dict[str, object]:
    """The labels that go with figures from this measure."""
    return {"source": source, "unit": _UNITS[source], "fallback": source == "cpu-time"}


class Work(NamedTuple):
    """The rates over one interval."""

    per_s: float | None
    busy_cpus: float | None


class ProgressMeter:
    """Instructions, or else CPU time. On `auto`, the job's own count takes over once it appears."""

    def __init__(
        self,
        processes: ProcessSet,
        choice: Choice = "auto",
        *,
        root: Path = Path("/"),
        threads: Sequence[int] | Everything = (),
        reports: Reports | None = None,
    ) -> None:
        self._processes = processes
        self._reports = reports if choice in ("auto", "reported") else None
        self._counter = None
        if choice in ("auto", "instructions"):
            try:
                self._counter = PerfCounter(
                    threads or processes.threads(), instruction_events(root)
                )
            except MachineError as error:
                if choice == "instructions":
                    raise MachineError(f"--progress instructions: {error}") from error
        self.source = (
            "instructions" if self._counter else "cpu-time" if choice == "auto" else choice
        )
        self._cpu_time_s = processes.cpu_time_s()
        self._unreported_s = 0.0

    def describe(self) -> dict[str, object]:
        """The labels that go with the figures."""
        return describe_source(self.source)

    def restart(self) -> None:
        """Leave what has run so far, at other settings, out of the next interval."""
        self._cpu_time_s = self._processes.cpu_time_s()
        if self._counter:
            self._counter.count()

    def measure(self, duration_s: float, cpu_ghz: float = 1.0) -> Work:
        """The rates since the last call, which was so long ago."""
        before_s, self._cpu_time_s = self._cpu_time_s, self._processes.cpu_time_s()
        busy_cpus = None
        if before_s is not None and self._cpu_time_s is not None:
            busy_cpus = max(self._cpu_time_s - before_s, 0.0) / duration_s
        self._unreported_s += duration_s
        if self._reports and (units := self._reports.count()) is not None:
            # A report stands for all the time since the one before it.
            per_s, self._unreported_s = units / self._unreported_s, 0.0
            self.source = "reported"
            return Work(per_s, busy_cpus)
        if self.source == "cpu-time":
            return Work(None if busy_cpus is None else busy_cpus * cpu_ghz, busy_cpus)
        count = self._counter.count() if self._counter and self.source == "instructions" else None
        return Work(None if count is None else count / duration_s, busy_cpus)

    def close(self) -> None:
        """Stop counting."""
        if self._counter:
            self._counter.close()
