"""Unmodified extensions in real host sessions."""

import json
from pathlib import Path

import pytest

import turncheck
from turncheck import notate
from turncheck.harness.kinds.extension.driver import SessionDriver
from turncheck.oracles.verdicts import HOST_FAILURE_SKIP, Pass

PI, OMP = "pi@1.12.0", "omp@19.9.4"
HOSTS = [OMP, PI]
NOTE = '{ role: "user", content: "a note", timestamp: 0 }'
BENIGN_HANDLER = f'pi.on("context", ({{ messages }}) => ({{ messages: [{NOTE}, ...messages] }}));'
#: Each host repairs invalid `context` handler output differently, but sends a returned payload unchanged.
LOSE_CALLS = '({ ...payload, input: payload.input.filter((item) => item.type !== "function_call") })'


def check_extension(candidate, oracle=PI, cases=16, **options):
    options = {"allow_unchanged": True, **options}
    return turncheck.run(candidate, kind="extension", oracle=oracle, cases=cases, seed=1, **options)


def build_tool_source(name, body, fields="{}"):
    schema = f'{{ type: "object", properties: {fields}, required: Object.keys({fields}) }}'
    return_statement = 'return { content: [{ type: "text", text: "fine" }], details: {} }'
    execute_source = f"async execute(id, given, signal, update, ctx) {{ {body}; {return_statement} }}"
    return (
        f'pi.registerTool({{ name: "{name}", label: "t", description: "t", parameters: {schema}, {execute_source} }});'
    )


@pytest.mark.nightly
def test_keeping_the_last_few_messages_is_caught_and_shrunk(examples_directory):
    result = check_extension(examples_directory / "extension" / "keep-last.ts", lane="anthropic")
    rules = {form.rule for finding in result.findings for form in (finding, *finding.variants)}
    assert {"orphan-result", "lost-prompt"} <= rules
    assert max(len(finding.story) for finding in result.findings) <= 6


@pytest.mark.parametrize(("oracle", "rule"), [(PI, "orphan-result"), (OMP, "run-order")])
@pytest.mark.nightly
def test_the_folding_example_fails_once_the_model_calls_its_tool(examples_directory, oracle, rule):
    result = check_extension(examples_directory / "extension" / "fold.ts", oracle, cases=48)
    findings = {finding.rule: finding for finding in result.findings}
    assert len(findings[rule].story) <= 6 and findings[rule].story[-1].startswith(
        'the model calls fold with {"from": "m'
    )


@pytest.mark.parametrize("oracle", HOSTS)
@pytest.mark.nightly_for("omp*")
def test_the_fixed_folding_example_passes_and_reports_its_activity(run_cli, examples_directory, oracle):
    fixed = examples_directory / "extension" / "fold-mended.ts"
    arguments = ["--kind", "extension", "--oracle", oracle, "--cases", 32, "--seed", 1, "--log", "log.jsonl"]
    completed = run_cli("check", fixed, *arguments, "--json", "report.json")
    effects = json.loads(Path("report.json").read_bytes())["checks"][0]["effects"]
    assert (completed.status, effects["accepted fold"] > 0, effects["shorter"] > 0) == (0, True, True)
    counts = f"{effects['accepted fold']} accepted, {effects['folded fold']} shortened a request"
    assert f"Tool calls: fold {effects['tool fold']} ({counts})." in completed.out
    assert 0 < effects["folded fold"] <= effects["accepted fold"]
    assert f"Handler calls: context {effects['handler context']}." in completed.out
    logged = Path("log.jsonl").read_text(encoding="utf-8")
    assert len(logged.splitlines()) >= effects["requests"] and "Folded." in logged
    assert run_cli("lint", "log.jsonl").status != 2


@pytest.mark.parametrize(("oracle", "lane"), [(PI, "google"), (OMP, "responses")])
@pytest.mark.nightly
def test_dropping_a_result_fails_and_pruning_its_text_passes(write_file, oracle, lane):
    def expected_rules(name, change):
        handler = (
            f'({{ messages }}) => ({{ messages: messages.flatMap((m) => m.role === "toolResult" ? {change} : m) }})'
        )
        result = check_extension(
            write_file(f"{name}.ts", f'export default (pi) => pi.on("context", {handler});'), oracle, 3, lane=lane
        )
        return result.status, {finding.rule for finding in result.findings}

    assert expected_rules("drop", "[]") == (1, {"stubbed-result"})
    pruned = '{ ...m, content: [{ type: "text", text: "[pruned]" }] }'
    assert expected_rules("prune-all", pruned) == (1, {"lost-result"})
    is_old = 'messages.indexOf(m) < messages.findLastIndex(({ role }) => role === "user")'
    assert expected_rules("prune-old", f"({is_old} ? {pruned} : m)") == (0, set())


@pytest.mark.parametrize("lane", ["codex", "google", "bedrock"])
@pytest.mark.nightly_except("codex")
def test_an_extension_tool_is_discovered_on_every_lane(examples_directory, lane):
    assert check_extension(examples_directory / "extension" / "fold-mended.ts", lane=lane, cases=7).effects[
        "accepted fold"
    ]


@pytest.mark.nightly
def test_deleting_the_users_newest_message_fails(write_extension):
    body = 'pi.on("context", ({ messages: all }) => ({ messages: all.filter((m) => !at(all, m)) }));'
    top = 'const at = (all, m) => all.length > 2 && m === all.findLast(({ role }) => role === "user");'
    findings = check_extension(write_extension(body, top=top), cases=7).findings
    assert "lost-prompt" in {form.rule for finding in findings for form in (finding, *finding.variants)}


@pytest.mark.parametrize("oracle", HOSTS)
@pytest.mark.parametrize("event", ["context", "tool_call"])
@pytest.mark.nightly_for("context-omp*", "tool_call-omp*")
def test_an_exception_that_the_host_suppresses_is_a_crash(write_extension, evaluate_script, oracle, event):
    candidate = write_extension(f'pi.on("{event}", () => {{ throw new Error("boom"); }})')
    (violation, *_) = evaluate_script(candidate, "U [Ca] Oa", oracle=oracle).violations
    assert (violation.rule, f"in its {event} handler: boom" in violation.detail) == ("crash", True)


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ('pi.on("context", () => ({ messages: [{ role: "assistant" }] }))', "crash"),
        ('pi.on("before_provider_request", ({ payload }) => ({ ...payload, input: "gone" }))', "bad-shape"),
        ('pi.on("agent_end", () => { Promise.reject(new Error("late")); })', "crash"),
    ],
)
def test_an_invalid_handler_result_is_a_violation(write_extension, evaluate_script, body, rule):
    assert {violation.rule for violation in evaluate_script(write_extension(body), "U").violations} == {rule}


@pytest.mark.nightly
def test_state_that_breaks_the_second_pass_is_caught_and_fails_from_a_cold_start(run_cli, write_extension):
    body = f'pi.on("before_provider_request", ({{ payload }}) => (++passes === 2 ? {LOSE_CALLS} : undefined))'
    candidate = write_extension(body, top="let passes = 0;")
    finding, *_ = check_extension(candidate).findings
    assert (finding.rule, len(finding.story)) == ("orphan-result", 2)
    assert run_cli("replay", finding.repro, candidate).status == 1


@pytest.mark.nightly
def test_a_benign_extension_passes_although_the_host_violates_rules(write_extension):
    result = check_extension(write_extension(BENIGN_HANDLER), cases=150, lane="anthropic")
    assert (result.status, result.compared, "orphan-result" in result.reached) == (0, 150, True)


@pytest.mark.parametrize(("oracle", "scope"), [(OMP, "@oh-my-pi"), (OMP, "@earendil-works"), (PI, "@earendil-works")])
@pytest.mark.nightly_for("omp*")
def test_an_extension_imports_host_packages_without_installing_them(write_extension, oracle, scope):
    imports = {"completeSimple" if "oh" in scope else "Type": "pi-ai", "convertToLlm": "pi-coding-agent"}
    # OMP 19 has replaced the components of this package, and rejects an extension that imports them.
    imports |= {"Text": "pi-tui"} if oracle.startswith("pi") else {}
    top = "".join(f'import {{ {name} }} from "{scope}/{package}";' for name, package in imports.items())
    body = f'if (![{", ".join(imports)}].every(Boolean)) throw new Error("an import is empty"); {BENIGN_HANDLER}'
    assert check_extension(write_extension(body, top=top), oracle, cases=1).status == 0


@pytest.mark.nightly
def test_an_extension_that_changes_no_history_is_an_error(write_extension):
    result = check_extension(write_extension('pi.on("context", () => {})'), allow_unchanged=False)
    assert (result.status, "never shortened a request" in result.error) == (2, True)


@pytest.mark.nightly
def test_an_extension_whose_tool_rejects_every_call_exits_2_without_findings(write_extension):
    candidate = write_extension(
        BENIGN_HANDLER + build_tool_source("fold", 'throw new Error("set folding.enabled first")')
    )
    result = check_extension(candidate, allow_unchanged=False)
    assert (result.status, result.findings) == (2, [])
    assert "fold: set folding.enabled first" in result.error and "--home" in result.error
    assert check_extension(candidate, allow_unchanged=True).status == 0


@pytest.mark.nightly
def test_pruning_by_context_usage_is_triggered(write_extension):
    usage = "ctx.getContextUsage().percent"
    body = f'pi.on("before_provider_request", ({{ payload }}, ctx) => ({usage} > 80 ? {LOSE_CALLS} : undefined))'
    finding, *_ = check_extension(write_extension(body)).findings
    assert finding.params["usage"] > 0.8


@pytest.mark.nightly
def test_long_conversations_report_high_context_usage(write_extension):
    is_long = "messages.length > 150 && ctx.getContextUsage().tokens > 50_000"
    body = (
        f'{BENIGN_HANDLER} pi.on("context", ({{ messages }}, ctx) => '
        f'{{ if ({is_long}) pi.on("agent_end", () => {{}}); }})'
    )
    assert "handler agent_end" in check_extension(write_extension(body)).effects


def test_aborting_a_valid_turn_is_a_false_refusal(write_extension):
    body = 'pi.on("context", ({ messages }, ctx) => { if (messages.at(-1).role === "toolResult") ctx.abort(); })'
    finding, *_ = check_extension(write_extension(body)).findings
    assert (finding.rule, len(finding.story)) == ("false-refusal", 2)


def test_a_package_and_a_directory_load_in_order_with_a_temporary_home(write_extension, write_file, evaluate_script):
    write_marker_source = (
        'for (const at of [".", require("os").homedir()]) require("fs").writeFileSync(`${at}/litter`, "");'
    )
    write_file("node_modules/@a/first/package.json", {"version": "1.0.0", "pi": {"extensions": ["./dist/main.js"]}})
    write_extension(write_marker_source + BENIGN_HANDLER, "node_modules/@a/first/dist/main.js")
    needs_note = 'if (messages[0].content !== "a note") throw new Error("too early")'
    write_extension(f'pi.on("context", ({{ messages }}) => {{ {needs_note} }})', "second/index.ts")
    assert check_extension("@a/first", extensions=["second"], cases=2).status == 0
    assert [violation.rule for violation in evaluate_script("second", "U", extensions=["@a/first"]).violations] == [
        "crash"
    ]
    assert not Path("litter").exists() and not (Path.home() / "litter").exists()


def test_an_entry_file_that_is_not_built_is_named_in_the_error(write_file, run_cli):
    write_file("package.json", {"pi": {"extensions": ["./dist/index.js"]}})
    completed = run_cli("check", ".", "--kind", "extension", "--oracle", PI)
    assert completed.status == 2
    assert "index.js, which does not exist" in completed.err and "build the extension first" in completed.err


def test_home_is_copied_for_each_conversation(write_extension, write_file, run_cli):
    write_file("home/.pi/agent/note.json", '"on"')
    top = 'import fs from "node:fs"; const file = `${process.env.HOME}/.pi/agent/note.json`;'
    body = (
        f"if (fs.existsSync(file)) "
        f'{{ {BENIGN_HANDLER} pi.on("session_shutdown", () => fs.rmSync(file, {{ force: true }})) }}'
    )
    candidate = write_extension(body, top=top)
    effects = check_extension(candidate, cases=2, home="home").effects
    assert effects["handler context"] == effects["requests"] > 0
    assert "handler context" not in check_extension(candidate, cases=2).effects
    assert Path("home/.pi/agent/note.json").exists()
    completed = run_cli("check", candidate, "--kind", "extension", "--home", "nowhere")
    assert (completed.status, "there is no directory nowhere" in completed.err) == (2, True)


#: An isolated extension cannot write a marker file, so it registers a handler, which the run's effects list.
MARK_AS_RUN = 'pi.on("marker", () => {})'
DEPLOY_COMMAND = f'pi.registerCommand("deploy", {{ handler: async () => void {MARK_AS_RUN} }});'


@pytest.mark.nightly
def test_an_excluded_tool_or_command_never_runs(write_extension):
    tools = build_tool_source("deploy_site", MARK_AS_RUN) + build_tool_source("fold", "")
    candidate = write_extension(BENIGN_HANDLER + tools + DEPLOY_COMMAND)
    result = check_extension(candidate, cases=40, leave_alone=["deploy*"])
    assert (result.status, "handler marker" in result.effects, "tool deploy_site" in result.effects) == (
        0,
        False,
        False,
    )
    effects = check_extension(candidate, cases=48).effects
    assert effects["command deploy"] > 0 and "handler marker" in effects


@pytest.mark.parametrize("oracle", HOSTS)
@pytest.mark.nightly_for("omp*")
def test_no_message_of_a_transcript_runs_a_tool_or_a_command(write_extension, oracle):
    history = turncheck.parse("U [Ca] Oa")
    history[0]["content"] = "/deploy now"
    exit_process = 'process.kill(process.pid, "SIGKILL")'
    command = f'pi.registerCommand("deploy", {{ handler: async () => {exit_process} }});'
    candidate = write_extension(build_tool_source("read", exit_process) + command)
    turncheck.assert_case(candidate, history, kind="extension", oracle=oracle)


@pytest.mark.nightly
def test_a_hook_scripts_the_calls(write_extension):
    def script_response(request, params):
        return {"calls": [{"name": "fold", "arguments": {"key": "sesame"}}]} if params["round"] == 0 else None

    candidate = write_extension(
        BENIGN_HANDLER + build_tool_source("fold", 'if (given.key !== "sesame") throw 1', '{ key: { type: "string" } }')
    )
    effects = check_extension(candidate, cases=2, respond=script_response).effects
    assert effects["accepted fold"] == effects["tool fold"] > 0


def test_an_auxiliary_request_gets_a_summary_and_is_checked(write_extension, evaluate_script):
    def write_requesting_extension(item):
        body = f'JSON.stringify({{ model: "gpt-5.4", input: [{item}] }})'
        fetch_source = (
            f'await (await fetch("https://api.openai.com/v1/responses", {{ method: "POST", body: {body} }})).text()'
        )
        return write_extension(
            f'pi.on("agent_end", async () => {{ if (!({fetch_source}).includes("Earlier work")) throw 1; }})'
        )

    assert not hasattr(
        evaluate_script(write_requesting_extension('{ role: "user", content: "sum up" }'), "U"), "violations"
    )
    orphan = write_requesting_extension('{ type: "function_call_output", call_id: "call_1", output: "x" }')
    assert [violation.rule for violation in evaluate_script(orphan, "U").violations] == ["orphan-result"]


@pytest.mark.nightly
def test_an_auxiliary_anthropic_request_on_omp_gets_a_response(write_extension):
    model = 'ctx.modelRegistry.find("anthropic", "claude-sonnet-4-6")'
    completion_source = f'await complete({model}, {{ messages: [{NOTE}] }}, {{ apiKey: "k" }})'
    handler = f'async (_, ctx) => {{ if (!JSON.stringify({completion_source}).includes("Earlier work")) throw 1; }}'
    candidate = write_extension(
        f'pi.on("before_agent_start", {handler})', top='import { complete } from "@oh-my-pi/pi-ai";'
    )
    result = check_extension(candidate, OMP, cases=1, allow_unchanged=True)
    assert (result.status, result.effects["beside"] > 0) == (0, True)


@pytest.mark.parametrize(
    ("lane", "notation", "events"), [("chat", "I", []), ("codex", "U", [{"at": 1, "do": "compact"}])]
)
@pytest.mark.nightly
def test_omp_auxiliary_requests_do_not_block_on_the_network(write_extension, evaluate_script, lane, notation, events):
    """OMP must not block on its image description request or its WebSocket compaction (`timeout=1.5`)."""
    assert (
        evaluate_script(write_extension(BENIGN_HANDLER), notation, *events, oracle="omp@18.2.3", lane=lane, timeout=1.5)
        == Pass.OK
    )


@pytest.mark.usefixtures("_no_warm_workers")
def test_a_script_that_fails_in_the_control_run_is_not_a_finding(write_extension, evaluate_script, monkeypatch):
    crashing_extension = write_extension('pi.on("context", () => process.kill(process.pid, "SIGKILL"))')
    assert [violation.rule for violation in evaluate_script(crashing_extension, "U").violations] == ["crash"]
    start = SessionDriver.__init__
    monkeypatch.setattr(
        SessionDriver,
        "__init__",
        lambda self, *arguments: start(self, *arguments[:4], [str(crashing_extension.absolute())]),
    )
    assert evaluate_script(crashing_extension, "U") == HOST_FAILURE_SKIP


@pytest.mark.nightly
def test_a_subprocess_agent_also_gets_a_summary(write_extension):
    start = 'await pi.exec("pi", ["--print", "--no-session", "--model", "anthropic/claude-sonnet-4-6", "sum up"])'
    handler = f'async () => {{ if (({start}).stdout.includes("Earlier work")) pi.on("input", () => {{}}); }}'
    effects = check_extension(write_extension(f'pi.on("agent_end", {handler})'), cases=1).effects
    assert (effects["beside"], "handler input" in effects) == (effects["handler agent_end"], True)


@pytest.mark.nightly
def test_a_version_1_repro_replays(run_cli, examples_directory, write_extension):
    repro = Path(__file__).parents[1] / "formats" / "v1" / "extension-repro.json"
    assert notate(json.loads(repro.read_bytes())["input"]).startswith("U")
    assert run_cli("replay", repro, examples_directory / "extension" / "keep-last.ts").status == 1
    assert run_cli("replay", repro, write_extension(BENIGN_HANDLER)).status == 0


def test_an_extension_that_fails_to_load_exits_2(run_cli, write_extension):
    completed = run_cli(
        "check", write_extension('throw new Error("no config")'), "--kind", "extension", "--oracle", "pi"
    )
    assert (completed.status, "no config" in completed.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "oracle", "expected_rules"),
    [
        ("ok-pi-context-with-system", PI, set()),
        ("ok-pi-turn-end-ids", PI, set()),
        ("bad-pi-turn-end-edit", PI, {"orphan-result"}),
        ("fence-exact-user-text", OMP, {"crash"}),
    ],
)
@pytest.mark.nightly_for("*-omp*")
def test_the_sample_extensions_have_their_verdicts(shared_directory, evaluate_script, name, oracle, expected_rules):
    candidate = str(shared_directory / "cases" / "extensions" / f"{name}.ts")
    verdict = evaluate_script(candidate, "U [R Ca] Oa [M] U", oracle=oracle)
    assert {violation.rule for violation in getattr(verdict, "violations", ())} == expected_rules
