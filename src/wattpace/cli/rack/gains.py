"""`wattpace rack gains`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.output import print_json
from wattpace.errors import InputError
from wattpace.files.gains import write_gains
from wattpace.files.spark import read_tasks_per_second, sprint_gains

_TASK_COUNT_TOLERANCE = 0.05


def rack_gains(
    nominal: Annotated[Path, Parameter(help="The event log of the job at nominal power.")],
    sprinting: Annotated[Path, Parameter(help="The event log of the same job, sprinting.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The gain file to write. It must not exist yet.")],
    json: Annotated[bool, Parameter(help="Print one JSON object.")] = False,
) -> None:
    """Turn two Spark event logs into a gain file."""
    slow, fast = read_tasks_per_second(nominal), read_tasks_per_second(sprinting)
    if len(fast) > len(slow):
        raise InputError(
            f"the sprinting run {sprinting} took {len(fast)} s, and the nominal run {nominal} "
            f"only {len(slow)} s: give the nominal log first"
        )
    gains = sprint_gains(slow, fast)
    if not gains.any():
        raise InputError(f"{sprinting} is never faster than {nominal}: give two different runs")
    if abs(fast.sum() / slow.sum() - 1) > _TASK_COUNT_TOLERANCE:
        print(
            f"wattpace: the runs have {slow.sum()} and {fast.sum()} tasks, so tasks a second may "
            "not compare them. Fix spark.default.parallelism to give both the same tasks",
            file=sys.stderr,
        )
    write_gains(out, gains)
    if json:
        runs = {"nominal": slow, "sprinting": fast}
        print_json(
            {name: {"seconds": len(run), "tasks": int(run.sum())} for name, run in runs.items()}
            | {"out": str(out), "mean_gain": gains.mean(), "largest_gain": gains.max()}
        )
    else:
        print(
            f"Wrote {out}: {len(slow)} s nominal, {len(fast)} s sprinting. "
            f"A sprint gains {gains.mean():.3g} tasks a second on average."
        )
