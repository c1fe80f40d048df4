"""What a study found, and how it goes into a results folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from wattpace.files.results import ResultsFolder, Row
from wattpace.report.content import Chart
from wattpace.studies.claims import Claim


@dataclass(frozen=True)
class Findings:
    """A study's tables, the figures drawn from them, and the verdicts."""

    title: str
    basis: str
    settings: Mapping[str, Any]
    figures: Sequence[Chart]
    """Each names its table, and has no rows of its own."""
    claims: Sequence[Claim]
    tables: Mapping[str, Sequence[Row]]

    def summary(self) -> dict[str, Any]:
        """Everything but the tables."""
        summary = {field.name: getattr(self, field.name) for field in fields(self)}
        del summary["tables"]
        summary |= {name: list(map(asdict, summary[name])) for name in ("figures", "claims")}
        for figure in summary["figures"]:
            del figure["rows"]
        return summary

    def write(self, folder: ResultsFolder) -> None:
        """Write each table and the claims as CSV, and then the summary."""
        summary = self.summary()
        for name, rows in {**self.tables, "claims": summary["claims"]}.items():
            folder.write_table(name, rows)
        folder.write_summary("study", summary)
