"""Several policies on the same cases, side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from wattpace.errors import InputError
from wattpace.files.results import ResultsFolder
from wattpace.replay.protocol import summarise
from wattpace.replay.scoring import MODELLED_POLICIES, Case, Run, Score, policy_options, replay

_SECOND_RUN = ", second run"


@dataclass(frozen=True)
class Comparison:
    """Each policy's score on each case, and its watts through one of the cases."""

    cases: Sequence[Case]
    scores: dict[str, list[Score]]
    example: Case
    example_watts: dict[str, list[float]]

    @property
    def basis(self) -> str:
        """What the figures rest on."""
        basis = " and ".join(sorted({case.trace.basis for case in self.cases}))
        is_throttled = any(is_modelled(label) and label != "rapl" for label in self.scores)
        return f"Replayed on {basis}" + ", with the throttle or RAPL modelled" * is_throttled

    def summary(self) -> dict[str, Any]:
        """The object that `replay --json` prints."""
        jobs = list(dict.fromkeys(case.trace for case in self.cases))
        return {
            "basis": self.basis,
            "results": [
                {"policy": policy, **summarise(scores), "modelled": is_modelled(policy)}
                for policy, scores in self.scores.items()
            ],
            "by_job": [
                {"job": job.name, "policy": policy}
                | summarise([s for c, s in zip(self.cases, scores, strict=True) if c.trace is job])
                for job in jobs
                for policy, scores in self.scores.items()
            ],
            "example": {"job": self.example.trace.name, "cap_w": self.example.cap_w},
        }

    def save(self, folder: ResultsFolder) -> None:
        """Write the summary, and the same figures with every run's as CSV."""
        summary = self.summary()
        folder.write_summary("replay", summary)
        for name in ("results", "by_job"):
            folder.write_table(name, summary[name])
        runs = [
            {"policy": policy, "job": case.trace.name, "cap_w": case.cap_w}
            | {f"start_{knob}": v for knob, v in case.trace.space.setting(case.start).items()}
            | asdict(score)
            for policy, scores in self.scores.items()
            for case, score in zip(self.cases, scores, strict=True)
        ]
        columns = dict.fromkeys(column for run in runs for column in run)
        folder.write_table("runs", [columns | run for run in runs])
        example = [
            {"policy": policy, "second": second, "watts": watts}
            for policy, series in self.example_watts.items()
            for second, watts in enumerate(series)
        ]
        folder.write_table("example", example)


def is_modelled(label: str) -> bool:
    """Whether a row of results rests on a model of the hardware."""
    return label.removesuffix(_SECOND_RUN) in MODELLED_POLICIES


def compare(
    cases: Sequence[Case],
    policies: Sequence[str],
    options: Mapping[str, Any] | None = None,
    *,
    second_run: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Comparison:
    """Run every policy on every case. Each option goes to the policies that take it."""
    given = {name: value for name, value in (options or {}).items() if value is not None}
    taken = {policy: policy_options(policy) & given.keys() for policy in policies}
    if unused := sorted(given.keys() - set().union(*taken.values())):
        raise InputError(f"{unused[0]} is no option of {', '.join(policies)}: leave it out")

    # The last of a job's first cap is a slow start, which leaves a policy the most to show.
    first = cases[0]
    example = [c for c in cases if c.trace is first.trace and c.cap_w == first.cap_w][-1]
    comparison = Comparison(cases, {}, example, {})

    def record(label: str, case: Case, run: Run) -> None:
        comparison.scores.setdefault(label, []).append(run.score)
        if case is example:
            comparison.example_watts[label] = run.true_watts

    for number, case in enumerate(cases):
        progress(number, len(cases))
        for policy, names in taken.items():
            own = {name: given[name] for name in names}
            run = replay(case, policy, **own)
            record(policy, case, run)
            if second_run and (memory := run.tuner.memory())["learned"]:
                record(policy + _SECOND_RUN, case, replay(case, policy, memory, **own))
    return comparison
