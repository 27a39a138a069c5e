"""`--against`: only violations that the base does not have fail the check."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

import turncheck
from turncheck import notate
from turncheck.oracles import project

FENCE = """
import { convertToLlm } from "@oh-my-pi/pi-coding-agent/session/messages";
import { streamOpenAIResponses } from "@oh-my-pi/pi-ai/providers/openai-responses";

export default async (messages: any[], model: any, payload: any) => {
  const roles = messages.map((message) => message.role);
  const oldFault = roles[0] === "custom" || roles.includes("branchSummary");
  const faultA = roles.some((role, at) => role === "toolResult" && roles[at - 1] === "custom" && answers(messages, at));
  let planned: any;
  const onPayload = (body: any) => { planned = JSON.stringify(body.input.slice(1)); throw new Error("planned"); };
  const context = { systemPrompt: ["a prompt"], messages: convertToLlm(messages), tools: [] };
  const unreachable = { ...model, baseUrl: "http://127.0.0.1:1" };
  await streamOpenAIResponses(unreachable, context, { apiKey: "none", onPayload }).result();
  const count = (text: string) =>
    JSON.parse(text).map((item: any) => [item.type, item.role, item.call_id === "call_tampered"]).join();
  if (oldFault || FAULT_A ||
    count(planned) !== count(JSON.stringify(payload.input.slice(1)))) return "the request differs";
};
const answers = (messages: any[], at: number) =>
  messages[at - 2]?.role === "assistant" &&
  messages[at - 2].content.some((block: any) => block.id === messages[at].toolCallId);
"""
DROPS = """
from turncheck.oracles import project
def f(messages, model): return project([message for message in messages if message["role"] not in %r], model)
"""


def run_git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit_all(write_file, ignored=""):
    write_file(".gitignore", f"node_modules\n.turncheck\n__pycache__\n{ignored}")
    for expected_text in (["init"], ["add", "-A"], ["commit", "-m", "base"]):
        run_git(*expected_text)


@pytest.mark.nightly
def test_a_fence_with_two_inherited_faults_fails_only_on_a_new_fault(run_cli, write_file, link_host):
    link_host("omp@19.9.4")
    write_file("src/fence.ts", FENCE.replace("FAULT_A", "false"))
    commit_all(write_file)
    arguments = [
        "check",
        "src/fence.ts",
        "--kind",
        "fence",
        "--oracle",
        "omp@19.9.4",
        "--cases",
        300,
        "--against",
        "HEAD",
    ]
    unchanged = run_cli(*arguments)
    assert (unchanged.status, "Inherited from HEAD: false-refusal in" in unchanged.out) == (0, True), unchanged
    write_file("src/fence.ts", FENCE.replace("FAULT_A", "faultA"))
    before = run_git("status", "--porcelain"), Path(".git/index").read_bytes()
    completed = run_cli(*arguments, "--json", "-")
    assert (completed.status, [notate(finding["input"]) for finding in completed.json["findings"]]) == (
        1,
        ["U [Ca] N Oa"],
    )
    assert (Path(".git/index").read_bytes(), run_git("status", "--porcelain")) == before[::-1]


@pytest.mark.parametrize("candidate", ["pkg/plan.py:f", "pkg.plan:f", "{folder}/pkg/plan.py:f"])
@pytest.mark.nightly_except("pkg/plan.py:f")
def test_the_base_runs_its_own_code_however_it_is_named(write_file, monkeypatch, candidate):
    write_file("pkg/__init__.py", "")
    write_file("pkg/plan.py", "from pkg.inner import f")
    write_file("pkg/inner.py", DROPS % (["custom"],))
    commit_all(write_file)
    monkeypatch.syspath_prepend(Path.cwd())
    options = {"against": "HEAD", "cases": 200}
    assert turncheck.check(candidate.format(folder=Path.cwd()), **options).inherited["row-missing"] > 0
    write_file("pkg/inner.py", DROPS % (["custom", "bashExecution"],))
    (finding,) = turncheck.run(candidate.format(folder=Path.cwd()), **options).findings
    assert notate(finding.input) == "U B"


@pytest.mark.nightly
def test_both_sides_are_built(run_cli, write_file):
    write_file("plan.txt", DROPS % (["custom"],))
    commit_all(write_file, "dist.py")
    arguments = ["check", "dist.py:f", "--cases", 200, "--against", "HEAD"]
    build = ["--build", f"\"{sys.executable}\" -c \"import shutil; shutil.copy('plan.txt', 'dist.py')\""]
    assert run_cli(*arguments, *build).status == 0
    unbuilt = run_cli(*arguments)
    assert (unbuilt.status, "is not there at HEAD" in unbuilt.out, "--build" in unbuilt.out) == (1, True, True)
    write_file("plan.txt", DROPS % (["custom", "bashExecution"],))
    assert run_cli(*arguments, *build).status == 1
    assert run_cli(*arguments, "--build", "exit 3").status == 2


def test_a_missing_revision_exits_2_with_a_hint(run_cli, write_file):
    write_file("plan.py", DROPS % ([],))
    commit_all(write_file)
    run_git("commit", "--allow-empty", "-m", "second")
    run_git("clone", "--depth=1", Path.cwd().as_uri(), "shallow")
    completed = run_cli("check", "plan.py:f", "--against", "HEAD~1", cwd="shallow")
    assert (completed.status, "shallow" in completed.err, "fetch" in completed.err) == (2, True, True)


@pytest.mark.nightly
def test_against_ignores_the_baseline(write_file):
    write_file("plan.py", DROPS % (["bashExecution"],))
    turncheck.check("plan.py:f", baseline="known.json", update_baseline=True, cases=50)
    assert turncheck.run("plan.py:f", baseline="known.json", against=project, cases=100).status == 1


@pytest.mark.nightly
def test_flakiness_and_crashes_of_the_base_are_inherited(write_file):
    def project_flakily(messages, model):
        return project(messages, model)[: -1 if len(messages) > 2 and random.random() < 0.2 else None]

    assert turncheck.check(project_flakily, against=project_flakily, cases=300).findings == []
    assert [finding.rule for finding in turncheck.run(project_flakily, against=project, cases=300).findings] == [
        "flaky"
    ]
    source = "import os\nfrom turncheck.oracles import project\n"
    source += "def f(m, model): return os._exit(3) if 'branchSummary' in repr(m) else project(m, model)"
    crashing_candidate = f"{write_file('dies.py', source)}:f"
    result = turncheck.check(crashing_candidate, against=crashing_candidate, cases=600)
    assert (result.compared > 400, result.avoided > 0) == (True, True)


@pytest.mark.nightly
def test_an_extension_is_compared_with_a_base_extension(examples_directory, write_file):
    trimming_extension, options = (
        f"{examples_directory}/extension/keep-last.ts",
        {"kind": "extension", "oracle": "pi@1.12.0", "cases": 4},
    )
    assert turncheck.check(trimming_extension, against=trimming_extension, **options).inherited
    assert turncheck.run(
        trimming_extension, against=str(write_file("idle.ts", "export default () => {};")), **options
    ).findings


@pytest.mark.nightly
def test_a_proxy_is_compared_with_its_last_commit(examples_directory, write_file):
    source = (examples_directory / "proxy" / "proxy.py").read_text(encoding="utf-8")
    options = {
        "kind": "proxy",
        "profile": "responses-run-order",
        "cases": 100,
        "seed": 1,
    }
    options |= {"start": "python start.py {port} {upstream}", "against": "HEAD"}
    start = "import runpy, sys\nsys.argv.insert(1, %r)\nrunpy.run_path('proxy.py', run_name='__main__')"
    write_file("proxy.py", source)
    write_file("start.py", start % "mended")
    commit_all(write_file)
    write_file("start.py", start % "faulty")
    assert {finding.rule for finding in turncheck.run("http://127.0.0.1:{port}", **options).findings} == {"run-order"}
    run_git("commit", "-am", "faulty")
    assert turncheck.check("http://127.0.0.1:{port}", **options).inherited["run-order"] > 0
