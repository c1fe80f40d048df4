"""`wattpace daemon`."""

from wattpace.cli.server.governing_options import (
    NO_CAP,
    NO_MACHINE,
    NO_TARGET,
    NO_TUNING,
    NO_VIEW,
    CapFlags,
    MachineFlags,
    TargetFlags,
    TuningFlags,
    ViewFlags,
    use_one_thread,
)
from wattpace.cli.server.machine_options import StateDir


def daemon(
    *,
    work: TargetFlags = NO_TARGET,
    caps: CapFlags = NO_CAP,
    tuning: TuningFlags = NO_TUNING,
    hardware: MachineFlags = NO_MACHINE,
    view: ViewFlags = NO_VIEW,
    state_dir: StateDir = None,
) -> None:
    """Govern running work until stopped: wattpace daemon --cgroup /app.slice --cap 80W"""
    use_one_thread()
    from wattpace.operate.daemon import run_daemon

    target = work.target(hardware, tuning.interval_s, state_dir)
    with view.watchers() as watchers:
        run_daemon(target, caps.daemon_options(tuning, watchers, state_dir))
