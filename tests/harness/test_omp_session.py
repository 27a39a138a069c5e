"""What only OMP's running session does: continuations, its own message types, and a message's native payload."""

import pytest

from turncheck import parse
from turncheck.oracles.verdicts import Pass
from turncheck.strategies.model.cases import Case

from ..evaluation import build_case, list_violations, open_evaluator

#: The newest prompt selects what it does, so that the tests share one loaded host.
SOURCE = """
const replaceText = (message) => ({ ...message, content: [{ type: "text", text: "[dropped]" }] });
const deleteCopies = ({ providerPayload, richText, ...message }) => message;
const labelBlock = (block) => (block.text ? { ...block, text: `[1] ${block.text}` } : block);
const addLabel = (message) => ({ ...message, content: message.content.map?.(labelBlock) ?? message.content });
export default (pi) => {
  let mode = "";
  pi.on("context", ({ messages }, ctx) => {
    mode = JSON.stringify(messages.at(-1)).match(/mode:([a-z-]+)/)?.[1] ?? "";
    if (mode === "report") {
      const forms = messages.flatMap(({ role, richText, images, content }) =>
        [role, richText && "richText", images && "images", ...(content?.map?.(({ type }) => type) ?? [])]);
      throw new Error([...new Set(forms)].filter(Boolean).sort().join());
    }
    const edit = { drop: replaceText, "drop-both": (message) => deleteCopies(replaceText(message)) }[mode];
    if (mode === "label") return { messages: [...messages.slice(0, -1).map(addLabel), messages.at(-1)] };
    if (edit) return { messages: [...messages.slice(0, -1).map(edit), messages.at(-1)] };
  });
  pi.on("before_provider_request", ({ payload }, ctx) => {
    if (mode === "fence" && !JSON.stringify(payload.input).includes("question #100")) ctx.abort();
  });
};
"""


@pytest.fixture(scope="module")
def evaluate_mode(tmp_path_factory):
    """Return a function that runs a history and a prompt that selects `mode`. It returns the steps and violations."""
    path = tmp_path_factory.mktemp("omp") / "modes.ts"
    path.write_text(SOURCE, encoding="utf-8")
    with open_evaluator(str(path), kind="extension", oracle="omp", root=path.parent) as evaluator:

        def evaluate_case(notation, mode, **position_by_step):
            history = parse(f"{notation} U", evaluator.domain.lane)
            history[-1]["content"] = f"mode:{mode}"
            steps = [{"at": position, "do": name.replace("_", "-")} for name, position in position_by_step.items()]
            case = Case(history, {"acts": steps})
            (verdict,) = evaluator.evaluate_cases([case])
            return [step.name for step in evaluator.kind.evaluator.expand_case(case).steps], list_violations(verdict)

        yield evaluate_case


def test_a_fence_sees_only_the_continuation_of_a_stored_response(evaluate_mode):
    assert [violation.rule for violation in evaluate_mode("U [M]", "fence")[1]] == ["false-refusal"]
    assert evaluate_mode("U [M]", "fence", no_continuation=1)[1] == []


def test_host_forms_reach_a_running_session(evaluate_mode):
    step_names, (violation,) = evaluate_mode("U:rich-text A [M] P (B I) (U F:audio) [M]", "report")
    assert "store" not in step_names
    assert "assistant,audio,bashExecution,fileMention,images,pythonExecution,richText,text,user" in violation.detail


def test_a_compressed_request_is_answered_by_the_script(write_extension):
    # After /resume, OMP takes the model from its catalog, and compresses the requests to Anthropic's own URL.
    with open_evaluator(write_extension(""), kind="extension", oracle="omp", lane="anthropic") as evaluator:
        job = evaluator.kind.evaluator.expand_case(build_case("U [M]", "resume", lane=evaluator.domain.lane)).job
        assert [request.role for request in evaluator.kind.driver.submit_jobs([job])()[0].requests] == ["turn", "turn"]


def test_an_edit_must_reach_the_native_payload_of_a_message(evaluate_mode):
    violations = evaluate_mode("U:rich-text [M]", "drop")[1]
    assert {(violation.rule, violation.symptom.how) for violation in violations} == {
        ("unsent-edit", "richText"),
        ("unsent-edit", "providerPayload"),
    }
    assert evaluate_mode("U:rich-text [M]", "drop-both")[1] == []


def test_a_label_on_a_message_whose_id_the_host_numbers_leaves_no_reasoning_dangling(evaluate_mode):
    assert evaluate_mode("U [R M]", "label", stored=2, neighbor_prepends=2)[1] == []


@pytest.mark.nightly
def test_a_reminder_that_the_host_moves_at_a_restart_is_not_blamed_on_a_fold(examples_directory, evaluate_script):
    extension = str(examples_directory / "extension" / "fold-mended.ts")
    verdict = evaluate_script(extension, "U", {"at": 1, "do": "use"}, {"at": 1, "do": "restart"}, oracle="omp")
    assert verdict is Pass.OK
