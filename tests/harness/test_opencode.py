"""OpenCode plugins, in the real host."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import strategies as st

import turncheck
from turncheck.strategies.scripts.script import Script

#: For each host, a plugin that runs `EDIT` on every tool result that is `part`, and the expression that blanks one.
PLUGINS = {
    "opencode@1.19.6": (
        """export const Plugin = async () => ({
          "experimental.chat.messages.transform": async (_, { messages }) => {
            for (const part of messages.flatMap((message) => message.parts)) if (part.state?.output) EDIT;
          },
        });""",
        'part.state.output = "null"',
    ),
    "opencode@2.2.5": (
        """export default { id: "blank", setup: async ({ session }) => void await session.hook("context", (event) => {
          for (const part of event.messages.flatMap((message) => message.content)) if (part.result) EDIT;
        }) };""",
        'part.result = { type: "text", value: "null" }',
    ),
}


def check_plugin(write_file, oracle, source):
    write_file("plugin/index.js", source)
    scripts = st.just(Script(turncheck.parse("U [Ca] Oa [M] U")))
    options = {"oracle": oracle, "lane": "chat", "allow_unchanged": True, "shrink_budget": 0.001, "timeout": 10}
    return turncheck.run("plugin", kind="extension", strategy=scripts, cases=1, **options)


@pytest.mark.nightly
@pytest.mark.parametrize("oracle", PLUGINS)
def test_a_plugin_that_blanks_results_fails_and_one_that_keeps_them_passes(write_file, oracle):
    source, blanking_edit = PLUGINS[oracle]
    assert check_plugin(write_file, oracle, source.replace("EDIT", "continue")).status == 0
    findings = check_plugin(write_file, oracle, source.replace("EDIT", blanking_edit)).findings
    assert [finding.rule for finding in findings] == ["lost-result"]


@pytest.mark.parametrize(
    ("oracle", "source", "message"),
    [
        ("opencode@1.19.6", 'import "no-such-package";', "no-such-package"),
        ("opencode@1.19.6", 'export const Plugin = async () => { throw new Error("no config"); };', "no config"),
        ("opencode@2.2.5", "export const Plugin = async () => ({});", "exports no plugin for version 2"),
    ],
    ids=["import", "factory", "version"],
)
@pytest.mark.nightly_except("import")
def test_a_plugin_that_the_host_skips_is_an_error(write_file, oracle, source, message):
    with pytest.raises(turncheck.TurncheckError, match=f"cannot load plugin: .*{message}"):
        check_plugin(write_file, oracle, source)


@pytest.mark.parametrize(
    ("package", "oracle"), [("@opencode-ai/plugin", "opencode@1.19.6"), ("@opencode/plugin", "opencode@2.2.5")]
)
def test_init_recognizes_a_plugin_by_its_dependency(write_file, run_cli, package, oracle):
    write_file("index.js", "")
    write_file("package.json", {"main": "index.js", "peerDependencies": {package: "*"}})
    assert run_cli("init").status == 0
    check = tomllib.loads(Path("turncheck.toml").read_text(encoding="utf-8"))["checks"]["extension"]
    assert (check["candidate"], check["kind"], check["oracle"]) == (".", "extension", [oracle])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--oracle", "opencode"], "pass --kind extension"),
        (["--kind", "extension", "--oracle", "opencode@local"], "no exact version"),
    ],
)
def test_an_unusable_oracle_exits_2(write_file, run_cli, arguments, message):
    done = run_cli("check", write_file("plugin.ts", ""), *arguments)
    assert (done.status, message in done.err) == (2, True)
