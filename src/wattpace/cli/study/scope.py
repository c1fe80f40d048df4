"""`wattpace study scope`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.study.options import StudyOptions
from wattpace.studies.scope import plan, study


def study_scope(
    *,
    options: StudyOptions,
    data: Annotated[
        Path | None,
        Parameter(help="A folder of trace files, or one that holds hibench. Default: models."),
    ] = None,
) -> None:
    """Run the SCOPE thesis's evaluation, and judge its claims."""
    options.conduct(partial(study.study_scope, data, plan.QUICK if options.quick else plan.Size()))
