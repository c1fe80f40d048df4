"""What a study found, and how it goes into a results folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from wattpace.files.results import ResultsFolder
from wattpace.studies.claims import Claim

Row = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    """A chart of some columns of a table."""

    title: str
    caption: str
    table: str
    chart: Literal["bars", "lines", "scatter", "table"]
    x: str = ""
    y: str = ""
    x_label: str = ""
    y_label: str = ""
    series: str | None = "policy"
    error: str | None = None
    panel: str | None = None
    limit: str | None = None


@dataclass(frozen=True)
class Findings:
    """A study's tables, the figures drawn from them, and the verdicts."""

    title: str
    basis: str
    settings: Mapping[str, Any]
    figures: Sequence[Figure]
    claims: Sequence[Claim]
    tables: Mapping[str, Sequence[Row]]

    def summary(self) -> dict[str, Any]:
        """Everything but the tables."""
        summary = {field.name: getattr(self, field.name) for field in fields(self)}
        del summary["tables"]
        return summary | {name: list(map(asdict, summary[name])) for name in ("figures", "claims")}

    def write(self, folder: ResultsFolder) -> None:
        """Write each table and the claims as CSV, and then the summary."""
        summary = self.summary()
        for name, rows in {**self.tables, "claims": summary["claims"]}.items():
            folder.write_table(name, rows)
        folder.write_summary("study", summary)
