import pytest

import turncheck
from turncheck.oracles import project
from turncheck.reports.findings import Report

MARKUP = "<script>document.title='run'</script><b>x</b> ``` [a](b) | ]]> &amp; \x1b[2J\x00\u202e\ud800\n# heading"


@pytest.fixture
def drift_result(examples_directory):
    return turncheck.run(f"{examples_directory}/projection/project.py:faulty", cases=300)


@pytest.fixture
def markup_report():
    """Return a report with markup in an id, a role, a text, an error, a skip reason and the check name."""

    def project_with_markup(messages, model):
        if len(messages) == 2:
            raise ValueError(MARKUP)
        if len(messages) == 3:
            return {"skip": MARKUP}
        call = {"type": "toolCall", "id": MARKUP, "name": MARKUP, "arguments": {}}
        return [*project(messages, model), {"role": "assistant", "content": [call, {"type": "text", "text": MARKUP}]}]

    return Report.from_results([turncheck.run(project_with_markup, cases=200, name=MARKUP)])
