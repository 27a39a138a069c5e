"""Literals and imports come from a parser, and an aliased import is followed like a relative one."""

import pytest

import turncheck
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.source.names import collect_project_names
from turncheck.harness.gate.source.syntax import parse_source

PLUGIN = """import { isDropped } from "%s";
export default function (history: any[]): any[] {
  if (history.some(isDropped)) throw new Error("not handled");
  return history;
}
"""
DROP = 'export function isDropped(entry: any) {\n  return entry.toolName === "todo_write";\n}\n'
OBFUSCATED_DROP = 'const isDropped = (entry: any) => entry.toolName === "todo write".replace(" ", "_");'
ALIASES = {
    "relative": ("./src/drop", {}),
    "paths": ("@/drop", {"tsconfig.json": '{/* a */ "compilerOptions": {"paths": {"@/*": ["./src/*"],},}, // b\n}'}),
    "longest-prefix": (
        "@/lib/drop",
        {"jsconfig.json": '{"compilerOptions": {"paths": {"@/*": ["./x/*"], "@/lib/*": ["./y/*", "./src/*"]}}}'},
    ),
    "base-url": ("drop", {"tsconfig.json": '{"compilerOptions": {"baseUrl": "src"}}'}),
    "extends": (
        "@/drop",
        {
            "tsconfig.json": '{"extends": "./config/base.json"}',
            "config/base.json": '{"compilerOptions": {"baseUrl": "..", "paths": {"@/*": ["src/*"]}}}',
        },
    ),
    "imports": ("#lib/drop", {"package.json": '{"imports": {"#lib/*": {"default": "./src/*.ts"}}}'}),
}


@pytest.fixture
def write_project(write_file):
    def write_files(specifier, configs):
        for name, text in {"plugin.ts": PLUGIN % specifier, "src/drop.ts": DROP, **configs}.items():
            write_file(name, text)

    return write_files


def extract_tool_names(candidate):
    return collect_project_names(build_check({"candidate": candidate})).tools


@pytest.mark.parametrize("alias", ALIASES)
def test_a_fault_that_needs_an_imported_name_is_found(write_project, alias):
    write_project(*ALIASES[alias])
    result = turncheck.run("plugin.ts", kind="rewrite", lane="messages", cases=60, allow_unchanged=True)
    (crash,) = result.findings
    assert "todo_write" in [entry.get("toolName") for entry in crash.input]


def test_coverage_includes_a_file_imported_through_an_alias(write_project):
    write_project(*ALIASES["paths"])
    result = turncheck.run("plugin.ts", kind="rewrite", lane="messages", cases=20, coverage=True)
    assert [file.path for file in result.coverage] == ["plugin.ts", "src/drop.ts"]


@pytest.mark.parametrize("output_path", ["src/drop.ts", "config/base.json"])
def test_the_overwrite_guard_protects_the_files_behind_an_alias(write_project, run_cli, output_path):
    write_project(*ALIASES["extends"])
    report = run_cli("check", "plugin.ts", "--json", output_path)
    assert report.status == 2
    assert "overwrite" in report.err


def test_against_tries_the_names_behind_an_alias_of_the_base(write_project, write_file):
    write_project(*ALIASES["paths"])
    write_file("new.ts", PLUGIN.replace('import { isDropped } from "%s";', OBFUSCATED_DROP))
    write_file("base.ts", 'import "@/drop";\nexport default (history: any[]) => history;')
    options = {"kind": "rewrite", "lane": "messages", "cases": 60, "allow_unchanged": True}
    assert turncheck.run("new.ts", **options).status == 0
    assert turncheck.run("new.ts", against="base.ts", **options).status == 1


def test_extends_accepts_a_list_a_package_and_a_cycle(write_project):
    configs = {
        "tsconfig.json": '{"extends": ["./tsconfig", "@team/config"]}',
        "node_modules/@team/config/tsconfig.json": '{"compilerOptions": {"paths": {"@/*": ["${configDir}/src/*"]}}}',
    }
    write_project("@/drop", configs)
    assert extract_tool_names("plugin.ts") == ["todo_write"]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"extends": 1, "compilerOptions": {"paths": [], "baseUrl": 2}}'])
def test_an_invalid_tsconfig_resolves_no_alias(write_project, text):
    write_project("@/drop", {"tsconfig.json": text})
    assert extract_tool_names("plugin.ts") == []


@pytest.mark.parametrize(
    ("suffix", "text", "expected_imports", "expected_literals"),
    [
        (".ts", '// import "./a"\nconst b = "from \'./b\'"; export * from "./c"; load("./d");', ["./c"], []),
        (".ts", 'import a = require("./a"); await import(/* b */ `./b`); require("./c")', ["./a", "./b", "./c"], []),
        (".ts", 'const a = `x ${name === "inner" ? `y z` : 1}`; if (a) /"/.test("after");', [], ["inner", "after"]),
        (".tsx", "const a = <p>it's {f('inner')}</p>;", [], ["inner"]),
        (".py", '"""\nimport a\n"""\nfrom . import b\nx = "todo_" "write"', [".", ".b"], ["todo_write"]),
        (".py", "import a, b as c\nx = f\"{d['inner']} text\"", ["a", "b"], ["inner"]),
        (".py", 'import a\nlambda: name == "fragment",)', ["a"], ["fragment"]),
        (".rb", '# "comment"\nname == "ruby"', [], ["ruby"]),
    ],
)
def test_parse_source_separates_code_from_comments_and_strings(suffix, text, expected_imports, expected_literals):
    source = parse_source(text.encode(), suffix)
    assert source.imports == expected_imports
    assert [source.code[start + 1 : end - 1] for start, end in source.literal_spans] == expected_literals
