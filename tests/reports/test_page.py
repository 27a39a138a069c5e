"""The HTML report, in Chromium."""

import shlex
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import turncheck
from turncheck.oracles import project
from turncheck.reports import html
from turncheck.reports.findings import Report, Variant


@pytest.fixture(scope="module")
def browser(find_tool):
    with sync_playwright() as playwright:
        offline_flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(
            executable_path=find_tool("chromium", "google-chrome", "chrome"), args=offline_flags
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


@pytest.fixture
def open_report(page, write_file):
    def load_page(*results):
        page.goto(
            address := write_file("report.html", html.render_report(Report.from_results(list(results))))
            .absolute()
            .as_uri()
        )
        return address

    return load_page


def test_the_page_is_self_contained_escapes_markup_and_shows_failed_checks(
    page, open_report, drift_result, markup_report
):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    address = open_report(drift_result, *markup_report.checks, turncheck.run(lambda *_: {"skip": "no"}, cases=20))
    assert "<script>document.title" in page.inner_text("body")
    assert (page.locator("script").count(), page.locator("b, [title]").count(), requests) == (1, 0, [address])
    assert page.title() == page.inner_text("h1")
    assert page.title().endswith(" findings, 1 of 3 checks could not run")
    header = page.inner_text("header")
    assert all(word in header for word in ("project.py:faulty", version("turncheck"), str(datetime.now(UTC).year)))
    links = page.get_by_role("navigation").get_by_role("link").all()
    assert len(links) == 1 + len(markup_report.findings)
    for link in links:
        link.click()
        expect(page.locator("section:target")).to_be_in_viewport()


def test_a_mobile_viewport_shows_the_finding_in_an_accessible_table(page, open_report, drift_result):
    page.set_viewport_size({"width": 390, "height": 844})
    open_report(drift_result)
    for part in ("h1", ".row.fault"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    table = page.get_by_role("table")
    assert table.get_by_role("columnheader").all_inner_texts() == ["input", "host omp@19.9.4", "candidate"]
    assert 'cell "3 result of call_1 ✗ moved output #1"' in table.aria_snapshot()
    assert table.locator("td.end").count() == 6


def test_the_copied_command_and_the_download_replay_without_the_runs_files(
    page, open_report, drift_result, run_cli, examples_directory
):
    open_report(drift_result)
    Path(drift_result.findings[0].repro).unlink()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    _, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    completed = run_cli(*arguments)
    assert (completed.status, drift_result.findings[0].id in completed.out) == (1, True)
    fixed = f"{examples_directory}/projection/project.py:mended"
    assert run_cli(*arguments[:2], fixed).status == 0
    truncated_run = run_cli("replay", arguments[1][:-9], fixed)
    assert (truncated_run.status, "truncated" in truncated_run.err) == (2, True)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the repro").click()
    assert run_cli("replay", download.value.path(), arguments[2]).status == 1


def test_collapsed_rows_expand_from_the_keyboard(page, open_report):
    def drop_first_row_of_long_history(messages, model):
        rows = project(messages, model)
        return rows[len(rows) >= 20 :]

    result = turncheck.run(drop_first_row_of_long_history, cases=600)
    open_report(result.model_copy(update={"findings": result.findings[:1]}))
    assert page.locator(".rows tbody:not(.fold) tr:visible").count() == 3
    page.get_by_role("checkbox", name="show 17 unchanged rows").press("Space")
    assert page.locator(".rows tbody:not(.fold) tr:visible").count() == 20


def test_links_show_headline_and_check_and_the_index_is_grouped_by_check(page, open_report, drift_result):
    (finding,) = drift_result.findings
    variant = Variant(id="v", rule=finding.rule, notation="U [Ca] N Oa", input=[], signature=finding.signature)
    findings = [finding.model_copy(update={"id": f"row-order-{index}", "variants": [variant]}) for index in range(3)]
    stopped = drift_result.model_copy(update={"name": "second", "findings": findings, "stop_reason": "a limit"})
    open_report(drift_result.model_copy(update={"name": "first"}), stopped)
    assert page.locator(".checks a").all_inner_texts() == ["1 finding", "3 findings, stopped early"]
    groups = page.get_by_role("navigation").get_by_role("list").all()
    assert [group.get_by_role("link").count() for group in groups] == [1, 3]
    for name, group in zip(("first", "second"), groups, strict=True):
        for link in group.get_by_role("link").all():
            link.click()
            for selector, text in (("h3", finding.summary), (".check-title", name)):
                expect(page.locator(f"section:target {selector}")).to_be_in_viewport(ratio=1)
                expect(page.locator(f"section:target {selector}")).to_contain_text(text)
    page.locator("section:target summary").click()
    assert "N notice" in page.inner_text("section:target .notation")
    open_report(stopped)
    assert page.inner_text(".checks a") == "3 findings, stopped early"
