"""The report as Markdown, for a job summary or a bug report."""

import re
from collections.abc import Iterator, Sequence

from turncheck.reports import terminal
from turncheck.reports.findings import Report, Result
from turncheck.reports.ranking import rank_findings
from turncheck.reports.text import escape_unprintable, escape_unprintable_lines

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~!$@]")
#: The approximate code block width that a job summary shows without scrolling.
_WIDTH = 130


def escape_markdown(text: str) -> str:
    """Escape `text` so that no Markdown renderer interprets it as markup, a link or a mention."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", escape_unprintable(text)).replace("://", "&#58;//")


def format_code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{escape_unprintable_lines(text)}\n{fence}"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` as a Markdown table. The cells must already be escaped."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _render_check(result: Result) -> Iterator[str]:
    yield f"## {escape_markdown(terminal.format_title(result))}"
    for group in rank_findings(result.findings + result.warnings):
        yield f"### {'⚠' if group[0].warning else '✗'} {escape_markdown(group[0].summary)}"
        for finding in group:
            yield f"**{escape_markdown(finding.id)}**"
            yield format_code_block(terminal.to_plain_text(terminal.render_finding_body(finding, _WIDTH)).strip("\n"))
    yield format_code_block(
        "\n".join(
            [
                terminal.format_statistics(result),
                *terminal.format_notes(result),
                *([f"error: {result.error}"] if result.error else []),
            ]
        )
    )


def render_report(report: Report) -> str:
    matrix = format_table(
        [[escape_markdown(cell) for cell in row] for row in terminal.build_result_matrix(report.checks)]
    )
    return (
        "\n\n".join(
            [
                f"# turncheck: {terminal.format_outcome(report)}",
                matrix,
                *(part for check in report.checks for part in _render_check(check)),
            ]
        )
        + "\n"
    )
