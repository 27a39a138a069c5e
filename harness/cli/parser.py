"""The argument parser of all commands. This module has no slow imports, so that `--help` is fast."""

from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turncheck.harness.gate.options import OPTION_FIELDS, to_cli_flag
from turncheck.harness.kinds import KINDS
from turncheck.reports.setting import EXECUTION_GROUP, GATE_GROUP, LANE_NAMES, RULES_GROUP, SEARCH_GROUP, TARGET_GROUP

_CANDIDATE_HELP = (
    "file.ts[:export], file.py:function, package.module:function, exec:COMMAND, omp@VERSION or a check's name"
)
_EPILOG = "exit status: 0 no findings, 1 findings, 2 the check could not be completed"


def _parse_shard(text: str) -> tuple[int, int]:
    shard_number, _, shard_count = text.partition("/")
    if not (shard_number.isdecimal() and shard_count.isdecimal() and 1 <= int(shard_number) <= int(shard_count)):
        raise ArgumentTypeError("write it as I/N, from 1/N to N/N")
    return int(shard_number), int(shard_count)


def _add_declared_options(command: ArgumentParser, *groups: str, extra_names: Sequence[str] = ()) -> None:
    """Add the options in `groups` and `extra_names` to `command`. `build_check` validates their values."""
    sections = {}
    for name, option_field in OPTION_FIELDS.items():
        group, help_text = option_field.metadata["group"], option_field.metadata["description"]
        if group not in groups and name not in extra_names:
            continue
        argument_options: dict[str, Any] = {"metavar": option_field.metadata["metavar"]}
        if option_field.type is bool:
            argument_options = {"action": "store_true"}
        elif option_field.type == bool | None:
            argument_options = {"action": BooleanOptionalAction}
        elif option_field.type == list[str]:
            argument_options["action"] = "append"
        elif option_field.type == Path | bool:
            argument_options |= {"nargs": "?", "const": True, "type": lambda name: Path(name).absolute()}
        if name == "kind":
            help_text = f"{KINDS[0]} (default), {', '.join(KINDS[1:])}"
        if group not in sections:
            sections[group] = command.add_argument_group(group)
        sections[group].add_argument(to_cli_flag(name), dest=name, help=help_text, **argument_options)


def _add_report_options(command: ArgumentParser) -> None:
    add_argument = command.add_argument_group("reports").add_argument
    for name, format_title in (
        ("json", "JSON"),
        ("junit", "JUnit XML"),
        ("markdown", "Markdown"),
        ("html", "one HTML page"),
    ):
        add_argument(
            f"--{name}", type=Path, metavar="FILE", help=f"write the report as {format_title}; - is standard output"
        )


def _add_check_options(command: ArgumentParser) -> None:
    command.add_argument("candidate", nargs="?", metavar="CANDIDATE", help=_CANDIDATE_HELP)
    command.add_argument("--config", type=Path, metavar="FILE", help="the config file that defines the checks")
    _add_declared_options(command, TARGET_GROUP, SEARCH_GROUP, GATE_GROUP, RULES_GROUP, EXECUTION_GROUP)
    _add_report_options(command)


def _add_file_options(command: ArgumentParser) -> None:
    command.add_argument("--leaf", metavar="ID", help="the entry at which a session's branch ends (default: the last)")


def build_parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="turncheck",
        description="Find the conversation on which an agent plugin builds the wrong request, and shrink it.",
        epilog=f"start with: turncheck check src/project.ts\n{_EPILOG}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action=_VersionAction, nargs=0, default=SUPPRESS, help="show the version and exit")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str) -> ArgumentParser:
        return commands.add_parser(
            name, help=description, description=description, epilog=_EPILOG, argument_default=SUPPRESS
        )

    _add_check_options(add_command("check", "search for faults in a candidate, or run the configured checks"))

    replay = add_command("replay", "run a saved finding again")
    replay.add_argument("repro", metavar="REPRO", help="a repro file, or the repro:... token from an HTML report")
    replay.add_argument("candidate", nargs="?", metavar="CANDIDATE", help="default: the configured check's candidate")
    replay.add_argument("--config", type=Path, metavar="FILE", help="the config file that defines the repro's check")
    _add_declared_options(replay, EXECUTION_GROUP, extra_names=["oracle", "rules"])
    _add_report_options(replay)

    fuzz = add_command("fuzz", "run a long, resumable, shardable search on all cores")
    _add_check_options(fuzz)
    fuzz.add_argument("--shard", type=_parse_shard, metavar="I/N", help="run shard I of N")
    fuzz.add_argument("--tx", action="append", metavar="SPEC", help="run a shard on this pytest-xdist worker")

    merge = add_command("merge", "merge JSON reports, such as the shards of a nightly run")
    merge.add_argument("reports", nargs="+", type=Path, metavar="REPORT")
    _add_report_options(merge)

    lint = add_command("lint", "validate session files or request bodies against a profile")
    lint.add_argument("files", nargs="+", metavar="FILE", help="a file, a directory, or - for standard input")
    lint.add_argument("--lane", help=f"{LANE_NAMES} (default: detected from the content)")
    lint.add_argument("--oracle", help="the host that builds a session's next request (default: auto-detected)")
    lint.add_argument(
        "--json", type=Path, nargs="?", const=Path("-"), metavar="FILE", help="write the violations as JSON"
    )
    lint.add_argument("--keep-text", action="store_true", help="quote the original ids in the violations")
    _add_file_options(lint)
    _add_declared_options(lint, RULES_GROUP)

    shrink = add_command("shrink", "reduce a real session to small, redacted repros")
    shrink.add_argument("file", metavar="FILE")
    _add_check_options(shrink)
    _add_file_options(shrink)
    shrink.add_argument("--keep-text", action="store_true", help="keep the original text that the fault depends on")

    show = add_command("show", "print a repro, a session or a request as a table")
    show.add_argument("file", metavar="FILE")
    show.add_argument("--lane", help=f"{LANE_NAMES} (default: detected from the content)")
    show.add_argument("--oracle", help="the host whose view of a session to show (default: auto-detected)")
    _add_file_options(show)

    export = add_command("export", "write a repro as a test that needs no turncheck")
    export.add_argument("repro", type=Path, metavar="REPRO")
    export.add_argument(
        "candidate", metavar="CANDIDATE", help="exports to pytest for Python, and to node:test for JS or TS"
    )
    export.add_argument("--output", "-o", type=Path, metavar="FILE", help="default: standard output")

    serve = add_command(
        "serve", "a strict local provider for Responses, Chat Completions, Anthropic Messages and Gemini"
    )
    serve.add_argument("--port", type=int, metavar="N", help="default: 8787; 0 selects a free port")
    serve.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    _add_declared_options(serve, RULES_GROUP, extra_names=["respond"])

    rules = add_command("rules", "list the rules, profiles and situations, or explain one")
    rules.add_argument("name", nargs="?", metavar="ID", help="a rule, a profile, a host rule or a situation")
    _add_declared_options(rules, extra_names=["rules"])
    rules.add_argument("--markdown", action="store_true", help="print the whole reference as Markdown")

    install = add_command("install", "install Bun and real hosts now, so that later checks need no network")
    install.add_argument("hosts", nargs="*", metavar="HOST", help="such as pi@1.12.0 (default: those of the config)")

    add_command("init", "find the plugin, and write turncheck.toml and CI workflows for it")
    return root


class _VersionAction(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"turncheck {version('turncheck')}")
        parser.exit()
