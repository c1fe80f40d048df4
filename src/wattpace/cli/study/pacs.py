"""`wattpace study pacs`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.study.options import StudyOptions
from wattpace.studies.pacs import plan, study


def study_pacs(
    *,
    options: StudyOptions,
    data: Annotated[
        Path | None,
        Parameter(help="A folder of gain files, or one that holds spark-gains. Default: ours."),
    ] = None,
    learners: Annotated[
        int | None,
        Parameter(help="How many of the 1000 servers' PACS agents to simulate. Default: 250."),
    ] = None,
) -> None:
    """Run the PACS thesis's evaluation, and judge its claims."""
    size = plan.QUICK if options.quick else plan.Size()
    if learners is not None:
        size = replace(size, learners=learners)
    options.conduct(partial(study.study_pacs, data, size))
