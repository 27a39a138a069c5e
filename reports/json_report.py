"""The report as JSON."""

from turncheck.reports.findings import Report
from turncheck.reports.storage import to_json


def render_report(report: Report) -> str:
    return to_json(report)
