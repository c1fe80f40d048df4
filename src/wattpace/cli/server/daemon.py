"""`wattpace daemon`."""

from wattpace.cli.server.goal_options import NO_GOAL, GoalFlags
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
    goals: GoalFlags = NO_GOAL,
    tuning: TuningFlags = NO_TUNING,
    hardware: MachineFlags = NO_MACHINE,
    view: ViewFlags = NO_VIEW,
    state_dir: StateDir = None,
) -> None:
    """Govern running work until stopped: wattpace daemon --cgroup /app.slice --cap 80W"""
    use_one_thread()
    from wattpace.operate.daemon import run_daemon

    target = work.target(hardware, tuning.interval_s, state_dir)
    has_cap = (caps.cap, caps.schedule) != (None, None)
    with (
        goals.opened(tuning.interval_s, has_cap=has_cap) as (goal, feed),
        view.watchers() as watchers,
    ):
        run_daemon(target, caps.daemon_options(tuning, watchers, state_dir, goal, feed))
