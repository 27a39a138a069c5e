"""Extension state across branches and restarts."""

import pytest

import turncheck
from turncheck.oracles.verdicts import Pass

COMMAND, JUMP = {"at": 2, "do": "command", "which": 0, "variant": 0}, {"at": 2, "do": "jump", "back": 0, "summary": 0}
RESTART, FORK = {"at": 2, "do": "restart"}, {"at": 2, "do": "fork", "back": 0}
#: An extension with a mode that a command sets and that each request includes.
MODE = """
let mode = "plain";
const stored = (ctx) => ctx.sessionManager.getBranch().findLast((entry) => entry.customType === "mode");
const read = (_, ctx) => { mode = stored(ctx)?.data ?? "plain"; };
pi.registerCommand("mode", { description: "terse|plain", handler: async (word) => { mode = word; STORE } });
pi.on("context", (e) => ({ messages: [{ role: "user", content: `be ${mode}`, timestamp: 0 }, ...e.messages] }));
for (const event of EVENTS) pi.on(event, read);
"""
STALE = MODE.replace("STORE", 'pi.appendEntry("mode", mode)').replace("EVENTS", '["session_start"]')
FIXED = STALE.replace('"session_start"', '"session_start", "session_tree", "session_branch"')
IN_MEMORY = MODE.replace("STORE", "").replace("EVENTS", "[]")
REPORTS_JUMPS = FIXED + 'pi.on("session_tree", () => { mode += " after a jump"; });'


def get_violated_rules(verdict):
    return [] if verdict is Pass.OK else [violation.rule for violation in verdict.violations]


@pytest.mark.nightly
def test_state_from_an_abandoned_branch_is_a_finding(write_extension):
    result = turncheck.run(write_extension(STALE), kind="extension", oracle="pi", cases=36, seed=1)
    (finding,) = result.findings
    assert finding.rule == "stale-branch"
    assert finding.story[2:4] == ["the user types /mode terse", 'the user jumps back to before "question #1"']


@pytest.mark.parametrize(("source", "expected"), [(STALE, ["stale-branch"]), (FIXED, [])])
@pytest.mark.nightly
def test_stale_state_is_detected_after_an_omp_fork(write_extension, evaluate_script, source, expected):
    assert (
        get_violated_rules(evaluate_script(write_extension(source), "U [M]", COMMAND, FORK, oracle="omp")) == expected
    )


@pytest.mark.parametrize("source", [FIXED, IN_MEMORY, REPORTS_JUMPS])
@pytest.mark.nightly_except("source0")
def test_reloaded_or_unpersisted_state_is_not_a_violation(write_extension, evaluate_script, source):
    assert get_violated_rules(evaluate_script(write_extension(source), "U [M]", COMMAND, JUMP)) == []


@pytest.mark.parametrize(
    ("source", "enable", "expected"),
    [(IN_MEMORY, ["restart-stable"], ["restart-stable"]), (IN_MEMORY, [], ["restart-stable"]), (FIXED, [], [])],
)
def test_restart_stability_is_checked_by_default(write_extension, evaluate_script, source, enable, expected):
    assert (
        get_violated_rules(evaluate_script(write_extension(source), "U [M]", COMMAND, RESTART, enable=enable))
        == expected
    )


def test_a_difference_that_precedes_a_restart_is_not_blamed_on_it(write_extension, evaluate_script):
    source = """
    pi.on("tool_result", ({ content }) => {
      const word = crypto.randomUUID().replace(/\\d/g, (digit) => "ghijklmnop"[digit]);
      return { content: [...content, { type: "text", text: word }] };
    });"""
    assert get_violated_rules(evaluate_script(write_extension(source), "U [Ca] Oa [M]", {**RESTART, "at": 4})) == []


#: An extension that labels each prompt with the number of requests before it was first sent, and keeps that in KEEP.
COUNTS_REQUESTS = """
let count = 0;
const labels = new Map();
pi.on("session_start", (_, ctx) => {
  for (const { customType, data } of ctx.sessionManager.getBranch()) if (customType === "label") labels.set(...data);
});
pi.on("context", ({ messages }) => ({ messages: (count++, messages).map((message) => {
  if (message.role !== "user") return message;
  const { text } = message.content[0];
  if (!labels.has(text)) labels.set(text, "x".repeat(count)), KEEP;
  return { ...message, content: `${text} ${labels.get(text)}` };
}) }));
"""


@pytest.mark.parametrize(
    ("statement", "expected"), [("0", ["restart-stable"]), ('pi.appendEntry("label", [text, labels.get(text)])', [])]
)
def test_a_fork_must_keep_the_labels_that_were_sent(write_extension, evaluate_script, statement, expected):
    extension = write_extension(COUNTS_REQUESTS.replace("KEEP", statement))
    assert get_violated_rules(evaluate_script(extension, "U [M] U [M] U [M]", {**FORK, "at": 6})) == expected


@pytest.mark.parametrize(("needs_file", "rules"), [("true", ["fold-reverted"]), ("false", [])])
def test_a_fold_must_apply_in_a_session_without_a_file(write_extension, evaluate_script, needs_file, rules):
    extension = write_extension(f"""pi.on("context", ({{ messages }}, ctx) => {{
      if ({needs_file} && !ctx.sessionManager.getSessionFile()) return;
      return {{ messages: messages.filter((m, index) => m.role === "system" || index === messages.length - 1) }};
    }});""")
    verdict = evaluate_script(extension, "U [M] U", {"at": 3, "do": "no-session-file"})
    assert [violation.rule for violation in getattr(verdict, "violations", ())] == rules
