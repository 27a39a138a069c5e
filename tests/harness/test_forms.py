"""A summary uses the format that its request specifies."""

import json

import jsonschema
import pytest

import turncheck
from turncheck.harness.conversation.summary_formats import format_summary
from turncheck.strategies.lanes import get_lane

LABELLED = "[4] U: question #1\n[5-7] A: answer #1\n[8] U: question #2"
XML = """Reply in this shape:
<notes>
<note from="FIRST" to="LAST" title="a title">What happened.</note>
<facts>
* A fact
</facts>
<covered>FIRST-LAST</covered>
<resume>INDEX</resume>
</notes>
Say nothing else."""


def build_summary_reply(prompt, newest=LABELLED, **extra):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": newest}]
    return format_summary("A & B.", {"messages": messages, **extra}, get_lane("chat"))


def test_an_xml_example_is_filled_in():
    assert build_summary_reply(XML).replace("\n", "") == (
        '<notes><note from="4" to="8" title="a title">A &amp; B.</note>'
        "<facts>* A &amp; B.</facts><covered>4-8</covered></notes>"
    )


def test_a_nested_summary_covers_the_ranges_of_its_inputs():
    earlier = '<note from="m02" to="m05">one</note>\n<note from="m06" to="m11">two</note>'
    assert '<note from="m02" to="m11"' in build_summary_reply(XML, earlier)


def test_a_json_example_is_filled_in():
    example = {"start": 1, "endId": "ID", "summary": "text", "kind": "fix|feature", "facts": ["a fact", "another fact"]}
    filled = json.loads(build_summary_reply(f"Return only JSON:\n```json\n{json.dumps(example, indent=1)}\n```"))
    assert filled == {"start": 4, "endId": "8", "summary": "A & B.", "kind": "fix", "facts": ["A & B."]}


def test_a_structured_output_matches_its_schema():
    fields = {"summary": {"type": "string"}, "last": {"type": "integer"}, "tags": {"type": "array"}}
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    filled = json.loads(build_summary_reply("Summarise.", response_format={"json_schema": {"schema": schema}}))
    jsonschema.validate(filled, schema)
    assert (filled["summary"], filled["last"]) == ("A & B.", 8)


@pytest.mark.parametrize(
    "prompt",
    [
        "Summarise the conversation.",
        "Here is an example of bad work:\n<note>no</note>",
        "Reply with a summary of this:\n<conversation>question #1</conversation>",
        "Reply in this shape:\n<note>never closed",
        "Reply in this shape:\n<note>a < b</note>",
        "Reply in this shape:\n{summary: ...}",
        "Reply in this shape:\n" + '{"a":' * 5000,
    ],
    ids=range(7),
)
def test_a_prompt_without_a_valid_template_selects_no_format(prompt):
    assert build_summary_reply(prompt) is None


HISTORIAN = """
export default (pi: any) => pi.on("context", async ({ messages }: any) => {
  const input = [{ role: "user", content: 'Reply in this shape:\\n<kept last="LAST">text</kept>\\n[1] a\\n[2] b' }];
  const body = JSON.stringify({ model: "gpt-5.4", input, stream: true });
  const said = await (await fetch("https://api.openai.com/v1/responses", { method: "POST", body })).text();
  return { messages: said.includes('<kept last=\\\\"2\\\\">') ? messages.slice(%s) : messages };
});
"""


@pytest.mark.nightly
def test_a_fault_behind_a_parsed_summary_is_found(write_file):
    def check_extension(start):
        candidate = write_file(f"historian{start}.ts", HISTORIAN % start)
        result = turncheck.run(candidate, kind="extension", oracle="pi", cases=8, seed=1, allow_unchanged=True)
        return result.status, "orphan-result" in {finding.rule for finding in result.findings}

    assert (check_extension(-1), check_extension(0)) == ((1, True), (0, False))
