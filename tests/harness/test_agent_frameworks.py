"""The agent kind on real frameworks, through the example adapters and on each lane."""

import subprocess
import tomllib
from pathlib import Path

import pytest

import turncheck
from turncheck.oracles.hosts.install import ensure_bun

#: Replacements that make the pydantic-ai adapter use another lane, with thinking enabled.
CLIENTS_BY_LANE = {
    "responses": ("openai", "OpenAIResponsesModel", "OpenAIProvider"),
    "anthropic": ("anthropic", "AnthropicModel", "AnthropicProvider"),
    "google": ("google", "GoogleModel", "GoogleProvider"),
}


def summarize_findings(result):
    return [
        (finding.rule, turncheck.notate(finding.input), [step["do"] for step in finding.params["acts"]])
        for finding in result.findings
    ]


def test_langchain_sends_a_call_without_a_result_after_a_cancel(examples_directory, evaluate_script):
    adapter = examples_directory / "agents" / "langchain_agent.py"
    verdict = evaluate_script(str(adapter), "U", {"at": 1, "do": "abort"}, kind="agent")
    assert [violation.rule for violation in verdict.violations] == ["missing-result"]


@pytest.mark.nightly
def test_a_default_search_shrinks_langchains_fault(examples_directory):
    result = turncheck.run(str(examples_directory / "agents" / "langchain_agent.py"), kind="agent", cases=9)
    assert summarize_findings(result) == [("missing-result", "U", ["abort"])]


@pytest.mark.nightly
def test_the_agents_sdk_sends_reasoning_without_its_following_item(examples_directory):
    adapter = examples_directory / "agents" / "openai_agents_agent.py"
    result = turncheck.run(str(adapter), kind="agent", lane="responses", cases=48)
    assert summarize_findings(result) == [("dangling-reasoning", "U [R]", [])]


@pytest.mark.nightly
@pytest.mark.parametrize("lane", CLIENTS_BY_LANE)
def test_pydantic_ai_returns_reasoning_and_signatures_on_each_lane(examples_directory, write_file, lane):
    module, model, provider = CLIENTS_BY_LANE[lane]
    source = (examples_directory / "agents" / "pydantic_ai_agent.py").read_text(encoding="utf-8")
    source = source.replace(".openai ", f".{module} ").replace("OpenAIChatModel", model)
    source = source.replace("OpenAIProvider", provider).replace("[read]", '[read], model_settings={"thinking": True}')
    options = {"kind": "agent", "lane": lane, "cases": 20, "log": "requests.jsonl"}
    assert turncheck.check(str(write_file("sound.py", source)), **options).effects["step restart"]
    assert "tcsg" in Path("requests.jsonl").read_text(encoding="utf-8")
    faulty = source.replace("store.read_bytes()", 'store.read_bytes().replace(b"tcsg", b"tcsgAAAA")')
    findings = turncheck.run(str(write_file("faulty.py", faulty)), **options).findings
    assert "modified-reasoning" in {finding.rule for finding in findings}


def test_init_writes_the_ai_sdk_adapter_and_its_check_finds_a_stuck_session(write_file, run_cli):
    write_file("package.json", {})
    packages = ["ai@7.1.21", "@ai-sdk/openai@4.0.145", "zod"]
    subprocess.run([ensure_bun(), "add", "--ignore-scripts", *packages], check=True, capture_output=True)
    assert "found   a dependency on the AI SDK" in run_cli("init").out
    strategy = (
        'from hypothesis import strategies as st\nimport turncheck\nscripts = st.just(turncheck.parse("U [Ca]:length"))'
    )
    write_file("scripts.py", strategy)
    done = run_cli("check", "--strategy", "scripts.py:scripts", "--cases", 1)
    assert (done.status, "MissingToolResultsError" in done.out, "the session is stuck" in done.out) == (1, True, True)


@pytest.mark.parametrize(
    ("name", "content", "example_name", "lane"),
    [
        ("requirements.txt", "\ufeff# ours\r\n\r\nLangChain>=1\r\n", "langchain_agent.py", "chat"),
        ("pyproject.toml", '[project]\ndependencies = ["pydantic_ai[mcp]"]', "pydantic_ai_agent.py", "chat"),
        ("pyproject.toml", '[tool.poetry.dependencies]\nopenai-agents = "*"', "openai_agents_agent.py", "responses"),
    ],
)
def test_init_writes_the_adapter_of_a_python_framework(
    write_file, run_cli, examples_directory, name, content, example_name, lane
):
    write_file(name, content)
    assert run_cli("init").status == 0
    check = tomllib.loads(Path("turncheck.toml").read_text(encoding="utf-8"))["checks"]["agent"]
    assert (check["kind"], check["lane"]) == ("agent", lane)
    adapters = Path(check["candidate"]), examples_directory / "agents" / example_name
    assert len({path.read_text(encoding="utf-8") for path in adapters}) == 1
