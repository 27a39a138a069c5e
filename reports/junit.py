"""The report as JUnit XML: a test suite per check, and a test case per finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from turncheck.reports import terminal
from turncheck.reports.findings import Report, Result
from turncheck.reports.text import escape_unprintable, escape_unprintable_lines


def _build_suite(result: Result) -> Element:
    name = escape_unprintable(terminal.format_title(result))
    suite = Element("testsuite", name=name, time=f"{result.seconds:.3f}")

    def add_test_case(title: str, outcome: str, message: str = "", text: str = "") -> None:
        element = SubElement(suite, "testcase", classname=name, name=escape_unprintable(title))
        attributes = {"message": escape_unprintable(message)} if message else {}
        SubElement(element, outcome, attributes).text = escape_unprintable_lines(text)

    if result.error:
        add_test_case("search", "error", result.error.partition("\n")[0], result.error)
    elif not result.findings:
        add_test_case(
            "search", "system-out", text="\n".join([terminal.format_statistics(result), *terminal.format_notes(result)])
        )
    for outcome, findings in (("failure", result.findings), ("skipped", result.known), ("system-out", result.warnings)):
        for finding in findings:
            add_test_case(
                finding.id, outcome, "" if finding.warning else finding.summary, terminal.format_finding(finding)
            )
    for stale_id in result.stale:
        add_test_case(stale_id, "failure", "it is in the baseline and no longer fails")
    if result.error or result.findings:
        summary = "\n".join([terminal.format_statistics(result), *terminal.format_notes(result)])
        SubElement(suite, "system-out").text = escape_unprintable_lines(summary)
    return _set_count_attributes(suite)


def _set_count_attributes(element: Element) -> Element:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    return element


def render_report(report: Report) -> str:
    root = Element("testsuites", name="turncheck", time=f"{report.seconds:.3f}")
    root.extend(map(_build_suite, report.checks))
    indent(_set_count_attributes(root))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
