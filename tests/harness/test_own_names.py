"""Names from the candidate's source and the config are generated, and only those names are kept by redaction."""

import json

import pytest

import turncheck
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.source.names import collect_project_names
from turncheck.strategies.errors import TurncheckError

PYTHON = """
from names import SPECIAL

def rewrite(history, params):
    for entry in history:
        if entry.get("{field}") in SPECIAL:
            raise ValueError("not handled")
    return history
"""
TYPESCRIPT = """
import {{ SPECIAL }} from "./names.js";

export default function (history: any[]): any[] {{
  if (history.some((entry) => SPECIAL.has(entry.{field}))) throw new Error("not handled");
  return history;
}}
"""
REWRITE = {"kind": "rewrite", "lane": "messages", "cases": 100, "allow_unchanged": True}


def extract_names(candidate, **options):
    return collect_project_names(build_check({"candidate": candidate, **options}))


@pytest.mark.parametrize("candidate", ["plugin.py:rewrite", "plugin.ts"])
@pytest.mark.parametrize(("field", "name"), [("toolName", "todo_write"), ("customType", "plan:update")])
@pytest.mark.nightly_except("customType-*.ts")
def test_a_fault_that_needs_a_name_is_found_with_no_option(write_file, candidate, field, name):
    write_file("plugin.py", PYTHON.format(field=field))
    write_file("names.py", f'SPECIAL = ("{name}",)')
    write_file("plugin.ts", TYPESCRIPT.format(field=field))
    write_file("names.ts", f'export const SPECIAL = new Set(["{name}"]);')
    (crash,) = (finding for finding in turncheck.run(candidate, cases=60).findings if finding.rule == "crash")
    assert name in [entry.get(field) for entry in crash.input]


def test_a_name_absent_from_the_source_requires_the_tool_option(write_file, run_cli):
    write_file("plugin.py", PYTHON.format(field="toolName"))
    write_file("names.py", 'SPECIAL = ["etirw_odot"[::-1]]')
    assert turncheck.run("plugin.py:rewrite", **REWRITE).status == 0
    arguments = ("--kind", "rewrite", "--lane", "messages", "--cases", 100, "--seed", 1, "--tool", "todo_write")
    assert run_cli("check", "plugin.py:rewrite", *arguments).status == 1


def test_names_are_extracted_from_a_closure():
    def drop_named_tool(history, params):
        return [entry for entry in history if entry.get("toolName") != "only_in_here"]

    assert extract_names(drop_named_tool).tools[0] == "only_in_here"


def test_names_are_extracted_from_a_script_in_a_command(write_file):
    write_file("my app.js", 'if (call.name === "todo_write") skip();')
    assert extract_names('exec:node "my app.js" -v').tools == ["todo_write"]


def test_a_proxy_is_sent_only_the_tools_that_the_user_names(write_file):
    write_file("my app.js", 'if (call.name === "compress") fold();')
    names = extract_names("http://127.0.0.1:1", kind="proxy", start="node 'my app.js' {port}", tools=["todo_write"])
    assert (names.tools, "compress" in names.known) == (["todo_write"], True)


def test_compared_names_come_first_among_thousands(write_file):
    noise = "".join(f'log("word_{number}");\n' for number in range(3000))
    write_file("a.ts", noise + 'switch (call.name) { case "late": break; }\nconst KEEP_TOOLS = ["one", "two"];')
    tools = extract_names("a.ts").tools
    assert tools[:3] == ["late", "one", "two"]
    assert len(tools) < 20


def test_comments_packages_and_turncheck_are_excluded_from_name_extraction(write_file):
    write_file("node_modules/x/index.js", 'name === "theirs"')
    write_file(
        "a.ts",
        """import "./node_modules/x/index.js"; // name === "said"\nconst q = /"/; name === "ours"; name === "a.b";""",
    )
    assert extract_names("a.ts").tools == ["ours"]
    assert not extract_names("turncheck.strategies.generation.grammar:steps").known


@pytest.mark.parametrize(
    "line",
    [
        'name == "sk-live-abcdefgh"',
        'name == "a8Fk2Lq9Zx7Pm4Rt"',
        'name == "deadbeef0123456789abcdef"',
        'API_KEY = "swordfish"; name == "swordfish"',
        'name = getenv("DB_PASSWORD", "swordfish")',
    ],
)
def test_a_secret_is_neither_generated_nor_retained(write_file, line):
    write_file("a.py", f'{line}\nif name == "getS3Object": pass')
    names = extract_names("a.py:f")
    assert "getS3Object" in names.tools
    assert line.split('"')[-2] not in {*names.tools, *names.known}


def test_a_tool_name_that_no_provider_accepts_is_rejected():
    with pytest.raises(TurncheckError, match="'a b' is not a valid tool name"):
        extract_names("a.py:f", tools=["a b"])


def test_shrink_keeps_only_names_that_the_source_holds(write_file, run_cli, format_session):
    write_file(
        "a.py",
        "def f(history, params):\n"
        '    names = {entry["toolName"] for entry in history if "toolName" in entry}\n'
        '    assert "todo_write" not in names or len(names) < 2\n'
        "    return history",
    )
    calls = [{"type": "toolCall", "id": name, "name": name, "arguments": {}} for name in ("todo_write", "payroll")]
    results = [
        {"role": "toolResult", "toolCallId": call["id"], "toolName": call["name"], "content": []} for call in calls
    ]
    write_file(
        "s.jsonl",
        format_session([{"role": "user", "content": "Go."}, {"role": "assistant", "content": calls}, *results]),
    )
    report = run_cli("shrink", "s.jsonl", "a.py:f", "--kind", "rewrite", "--lane", "messages", "--json", "-")
    assert "todo_write" in json.dumps(report.json["findings"][0]["input"])
    assert "payroll" not in report.out
