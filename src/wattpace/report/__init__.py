"""Turn a results folder into one self-contained HTML page."""

from wattpace.report.page import write_report

__all__ = ["write_report"]
