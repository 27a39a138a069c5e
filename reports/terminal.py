"""Format reports as text for a terminal, a CI log or a test failure. No information depends on the styles."""

import json
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from turncheck.reports import coverage, effects
from turncheck.reports.columns import truncate_middle
from turncheck.reports.findings import Finding, Report, Repro, Result
from turncheck.reports.ranking import format_failure_conditions, format_percentage, rank_findings
from turncheck.reports.terminal_table import render_rows_table, render_text_changes
from turncheck.reports.text import escape_unprintable, escape_unprintable_lines, format_count, format_inactive_rules
from turncheck.strategies.model.model_params import get_case_model, set_case_model

#: The line width if the output is not a terminal.
DEFAULT_WIDTH = 160
_MAX_VARIANTS = 5
#: With at least this many findings, the report ends with an index, since a terminal shows the end.
_MIN_FINDINGS_FOR_INDEX = 3


def to_plain_text(lines: Iterable[Text]) -> str:
    return "\n".join(line.plain for line in lines)


def format_table(rows: Sequence[Sequence[str]], gap: str = "   ") -> list[str]:
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [gap.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def format_explanation(finding: Repro) -> list[str]:
    """Return the lines that follow the row table of `finding`."""
    params = set_case_model(finding.params, None)
    lines = [f"params: {json.dumps(params)}"] if params and any(params.values()) else []
    # A step trace already describes the params.
    lines = [f"{index}. {step}" for index, step in enumerate(finding.story, start=1)] or lines
    if model := get_case_model(finding.params):
        lines.append(f"model: {model}")
    lines += [line for line in finding.detail.splitlines() if line not in finding.summary]
    if finding.rare and finding.fully_shrunk:
        lines.append(f"rare: requires {' and '.join(finding.rare)}; --without rare excludes all such inputs")
    lines += [f"host rule: {', '.join(finding.host_rules)}"] if finding.host_rules else []
    lines += [f"provider error: {finding.error}"] if finding.error else []
    return [*map(escape_unprintable, lines)]


def format_variants(finding: Repro) -> list[str]:
    """Return a line per variant of `finding`: its input in the notation, and its summary if that differs."""
    variant_lines = dict.fromkeys(
        truncate_middle(variant.notation, 48)
        + f"  {variant.summary or variant.rule}" * (variant.summary != finding.summary)
        for variant in (finding.variants if isinstance(finding, Finding) else ())
    )
    overflow_line = [f"and {len(variant_lines) - _MAX_VARIANTS} more"] if len(variant_lines) > _MAX_VARIANTS else []
    return [*map(escape_unprintable, [*variant_lines][:_MAX_VARIANTS]), *overflow_line]


def _get_styled_id(finding: Repro) -> tuple[str, str]:
    return (
        (f"⚠ {escape_unprintable(finding.id)}", "bold yellow")
        if finding.warning
        else (f"✗ {escape_unprintable(finding.id)}", "bold red")
    )


def render_finding_body(finding: Repro, width: int = DEFAULT_WIDTH) -> list[Text]:
    """Render `finding` without its headline."""
    lines = [Text(conditions)] if (conditions := format_failure_conditions(finding)) else []
    lines += [Text(), *render_rows_table(finding.columns, width), Text()] if finding.columns else []
    lines += [*render_text_changes(finding), *map(Text, format_explanation(finding))]
    if variant_lines := format_variants(finding):
        lines += [
            Text("probably the same fault:"),
            *(Text(f"  {variant_line}", "dim") for variant_line in variant_lines),
        ]
    if isinstance(finding, Finding) and finding.replay:
        lines.append(Text.assemble("replay: ", (escape_unprintable(finding.replay), "cyan")))
    return lines


def _repeats_violation(previous: Repro, finding: Repro) -> bool:
    """Return True if `finding` has the headline, rule and symptom of `previous`, on another history."""
    if not previous.signature or not finding.signature or previous.case.history == finding.case.history:
        return False
    keys = [(each.summary, each.rule, each.setting.profile, each.warning) for each in (previous, finding)]
    return keys[0] == keys[1] and previous.signature.symptom == finding.signature.symptom


def render_finding(finding: Repro, width: int, previous: Repro | None = None) -> Iterator[Text]:
    """Yield the lines of `finding`. `previous` is the finding that is printed directly above it."""
    repeats_headline = previous is not None and _repeats_violation(previous, finding)
    yield Text.assemble(
        _get_styled_id(finding),
        "  ",
        ("same violation, different input" if repeats_headline else escape_unprintable(finding.summary), "bold"),
    )
    yield from (Text("  ") + line if line else line for line in render_finding_body(finding, width - 2))


def format_finding(finding: Repro) -> str:
    return to_plain_text(render_finding(finding, DEFAULT_WIDTH))


def _render_finding_index(groups: Sequence[Sequence[Finding]]) -> Iterator[Text]:
    findings = [finding for group in groups for finding in group]
    widths = [
        max(len(_get_styled_id(entry)[0]) for entry in findings),
        max(len(format_percentage(entry.share)) for entry in findings),
    ]
    for finding in findings:
        name, style = _get_styled_id(finding)
        failure_rate = format_percentage(finding.share).rjust(widths[1])
        yield Text.assemble(
            (name.ljust(widths[0]), style),
            f"  {failure_rate}  ",
            escape_unprintable(finding.summary),
            " (rare)" * bool(finding.rare),
        )


def format_statistics(result: Result) -> str:
    noun = "new finding" if result.against else "finding"
    if_none = f"Interrupted with no confirmed {noun}" if result.interrupted else f"No {noun}s"
    counts = [format_count(len(result.findings), noun) if result.findings else if_none]
    if unshrunk_count := sum(not finding.fully_shrunk for finding in result.findings):
        counts[0] += f" ({unshrunk_count} not fully shrunk)"
    counts += [format_count(len(result.warnings), "warning")] if result.warnings else []
    counts += [f"{len(result.known)} known"] if result.known else []
    total_suffix = f", of {result.cases:,} run" if result.compared < result.cases else ""
    text = (
        f"{', '.join(counts)} in {format_count(result.compared, 'transcript')} compared{total_suffix}, "
        f"{result.seconds:.1f} s"
    )
    if not result.reached and not result.unreached:
        return f"{text}."
    total = len(result.reached) + len(result.unreached) + len(result.excluded)
    excluded = f"; {len(result.excluded)} left out" if result.excluded else ""
    return f"{text}, seed {result.seed}. Reached {len(result.reached)} of {total} situations{excluded}."


def _group_findings_by_other_profile(result: Result) -> dict[str, list[Finding]]:
    """Return the findings of `result` whose profile differs from `result.setting.profile`, keyed by profile name."""
    groups: dict[str, list[Finding]] = {}
    for finding in result.findings + result.warnings + result.known:
        if finding.setting.profile and finding.setting.profile != result.setting.profile:
            groups.setdefault(finding.setting.profile, []).append(finding)
    return groups


def _format_exclusions(result: Result) -> list[str]:
    clauses = []
    for option, values in result.left_out.items():
        implied = [name for name in result.excluded if name not in values] if option == "without" else []
        clauses.append(f"--{option} {', '.join(values)}" + f" (which removes {', '.join(implied)})" * bool(implied))
    return [f"Left out: {'; '.join(clauses)}."] if clauses else []


def format_notes(result: Result) -> list[str]:
    """Return the lines that list the oracle, exclusions, effects, coverage and skipped cases of `result`."""
    lines = [f"Evaluated against {result.judged_by}."] if result.judged_by else []
    other_profiles = _group_findings_by_other_profile(result)
    lines += [
        f"Refused by {profile}: {', '.join(finding.id for finding in findings)}."
        for profile, findings in other_profiles.items()
    ]
    lines += _format_exclusions(result)
    # A rule that is inactive in the check's own profile may be active in another.
    violated_rules = {finding.rule for findings in other_profiles.values() for finding in findings}
    inactive_rules = {rule: reason for rule, reason in result.rules_off.items() if rule not in violated_rules}
    lines += [format_inactive_rules(inactive_rules)] if inactive_rules else []
    lines += effects.describe_effects(result.effects, lossless=bool(result.setting.lossless))
    if result.against:
        counts = ", ".join(
            f"{rule} in {format_count(cases, 'case')}" for rule, cases in sorted(result.inherited.items())
        )
        lines.append(f"Inherited from {result.against}: {counts or 'nothing'}.")
    if result.unreached and result.reached:
        lines.append(f"Not reached: {', '.join(result.unreached)}.")
    lines += coverage.format_summary(result.coverage) if result.coverage else []
    if result.avoided:
        lines.append(
            f"Not run: {result.avoided:,} that would hang or crash the candidate, or reuse an id that it has stored."
        )
    if result.masked:
        lines.append(
            f"Masked: in {format_count(result.masked, 'case')} a row was not evaluated, "
            "because the request without the candidate is invalid there too."
        )
    if result.skipped:
        reasons = sorted(result.skipped.items(), key=lambda item: -item[1])
        top_reasons = "; ".join(f"{reason} ({number:,})" for reason, number in reasons[:3])
        lines.append(f"Skipped {sum(result.skipped.values()):,}: {top_reasons}{'; …' * (len(reasons) > 3)}.")
    lines += [
        f"✗ {name} is in the baseline and no longer fails: remove it, or run with --update-baseline."
        for name in result.stale
    ]
    return [*map(escape_unprintable, lines), *map(escape_unprintable_lines, result.notes)]


def render_result(result: Result, width: int) -> Iterator[Text]:
    groups = rank_findings(result.findings + result.warnings)
    for group in groups:
        for previous, finding in zip([None, *group], group, strict=False):
            yield from (*render_finding(finding, width, previous), Text())
    if sum(map(len, groups)) >= _MIN_FINDINGS_FOR_INDEX:
        yield from (*_render_finding_index(groups), Text())
    if result.cases or groups or not result.error:
        yield Text(format_statistics(result), ("bold green", "bold red", "bold yellow")[result.status])
        yield from map(Text, format_notes(result))


def format_result(result: Result) -> str:
    return to_plain_text(render_result(result, DEFAULT_WIDTH))


def format_verdict(result: Result) -> str:
    return _format_finding_counts(result) + ", stopped early" * bool(result.stop_reason or result.interrupted)


def _format_finding_counts(result: Result) -> str:
    if result.findings or result.stale:
        return ", ".join(
            format_count(len(items), noun)
            for items, noun in ((result.findings, "finding"), (result.stale, "stale finding"))
            if items
        )
    return "not done" if result.error else f"passed, {len(result.known)} known" if result.known else "passed"


def build_result_matrix(results: Sequence[Result]) -> list[list[str]]:
    rows = [["check", "kind", "oracle", "lane", "compared", "result"]]
    for result in results:
        setting = result.setting
        oracle = " + ".join([result.host or setting.profile or "-", *_group_findings_by_other_profile(result)])
        lane = (setting.lane or "-") + (f" → {setting.to}" if setting.to else "")
        rows.append(
            [
                result.name or result.candidate,
                setting.kind,
                oracle,
                lane,
                f"{result.compared:,}",
                format_verdict(result),
            ]
        )
    return rows


def format_title(result: Result) -> str:
    name, kind, oracle, lane, *_ = build_result_matrix([result])[1]
    return f"{name} ({kind}, {oracle}, {lane})"


def format_outcome(report: Report) -> str:
    """Return the counts of findings, stale findings and check errors in `report`, else `passed` or `not done`."""
    stale_count, error_count = (
        sum(len(check.stale) for check in report.checks),
        sum(bool(check.error) for check in report.checks),
    )
    clauses = [format_count(len(report.findings), "finding")] if report.findings else []
    clauses += [format_count(stale_count, "stale baseline finding")] if stale_count else []
    clauses += [f"{error_count} of {format_count(len(report.checks), 'check')} could not run"] if error_count else []
    return ", ".join(clauses) or ("not done" if report.status else "passed")
