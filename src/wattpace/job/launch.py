"""From a command to a job that waits at its gate, under the knobs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from wattpace.job.process import Job, with_full_width
from wattpace.job.signals import SignalRelay
from wattpace.job.user import User
from wattpace.machine.knobs.controls import Controls
from wattpace.machine.progress.activity import Activity
from wattpace.machine.progress.meter import ProgressMeter
from wattpace.machine.progress.reported import Reports


def prepare_job(
    command: Sequence[str],
    environment: Mapping[str, str],
    relay: SignalRelay,
    reports: Reports,
    stack: ExitStack,
    width: int | None = None,
) -> Job:
    """The job, as the user behind sudo, told of `width` CPUs. `stack` waits for its end."""
    user = User.behind_sudo(environment)
    environment = {**environment, **(user.environment if user else {})}
    environment.pop("WATTPACE_REDFISH_PASSWORD", None)
    if width:
        environment = with_full_width(environment, width)
    job = Job(command, environment, user, relay, reports)
    stack.callback(job.wait)
    return job


def put_under(
    controls: Controls, job: Job, reports: Reports, progress: str, activity: Activity | None = None
) -> ProgressMeter:
    """Have the knobs govern the job, and begin to measure it. The caller closes the meter."""
    controls.adopt(job.pid, job.tree)
    if controls.processes is job.tree:
        anchor = controls.anchor
        job.keep_orphans(helpers=lambda: [controls.guard.pid, anchor.pid if anchor else None])
    root = controls.grant.root
    return ProgressMeter(
        controls.processes,
        progress,
        root=root,
        threads=[job.pid],
        reports=reports,
        activity=activity,
        notify=controls.notify,
    )
