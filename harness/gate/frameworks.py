"""Detection of the agent framework that a project depends on, for which `init` writes an adapter."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from turncheck.harness.gate.packages import merge_sections, read_manifest
from turncheck.reports.reading import read_text
from turncheck.strategies.errors import TurncheckError

_REQUIREMENT_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")


class Framework(NamedTuple):
    title: str
    #: A project that depends on one of these uses the framework.
    packages: tuple[str, ...]
    #: The adapter in `examples/agents`.
    example_name: str
    lane: str = "chat"

    @property
    def is_python(self) -> bool:
        return self.example_name.endswith(".py")

    def read_adapter(self) -> str:
        return (files("turncheck.examples") / "agents" / self.example_name).read_text(encoding="utf-8")


_FRAMEWORKS = (
    Framework("LangChain", ("langchain", "langgraph"), "langchain_agent.py"),
    Framework("the OpenAI Agents SDK", ("openai-agents",), "openai_agents_agent.py", "responses"),
    Framework("pydantic-ai", ("pydantic-ai", "pydantic-ai-slim"), "pydantic_ai_agent.py"),
    Framework("the AI SDK", ("ai",), "ai-sdk-agent.ts"),
)


def _iter_python_requirements(root: Path) -> Iterator[str]:
    if (path := root / "requirements.txt").is_file():
        yield from read_text(path).splitlines()
    if (path := root / "pyproject.toml").is_file():
        try:
            project_file = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise TurncheckError(f"{path} is not valid TOML: {error}") from None
        yield from map(str, merge_sections(project_file, "project").get("dependencies", ()))
        yield from merge_sections(merge_sections(merge_sections(project_file, "tool"), "poetry"), "dependencies")


def find_framework(root: Path) -> Framework | None:
    matches = filter(None, map(_REQUIREMENT_NAME.match, _iter_python_requirements(root)))
    python_names = {re.sub(r"[-_.]+", "-", match[1]).lower() for match in matches}
    npm_names = merge_sections(read_manifest(root), "dependencies").keys()
    return next(
        (
            framework
            for framework in _FRAMEWORKS
            if not (python_names if framework.is_python else npm_names).isdisjoint(framework.packages)
        ),
        None,
    )
