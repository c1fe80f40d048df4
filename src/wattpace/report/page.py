"""The page itself."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from wattpace.errors import InputError
from wattpace.files.results import ResultsFolder
from wattpace.report.charts import draw
from wattpace.report.content import Chart, number
from wattpace.report.sections import sections


def write_report(folder: Path) -> Path:
    """Write `report.html` in a results folder, and return its path."""
    environment = Environment(
        loader=PackageLoader("wattpace.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"draw": draw, "number": number}
    environment.tests["chart"] = lambda block: isinstance(block, Chart)
    try:
        content = sections(ResultsFolder(folder))
    except KeyError as error:
        raise InputError(f"the results in {folder} lack {error}: write them again") from error
    page = folder / "report.html"
    html = environment.get_template("page.html").render(sections=content)
    try:
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {page}: {error.strerror}") from error
    return page
