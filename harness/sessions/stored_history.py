"""An agent's stored history, and its conversion to a Body."""

from dataclasses import dataclass, replace

from turncheck.harness.mock_server.bodies import Body, read_body
from turncheck.oracles.providers.agents import Agent
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import LANES, Lane
from turncheck.strategies.model.rows import Entry


@dataclass
class StoredHistory:
    agent: Agent
    #: The entries in the agent's lane format, each with its first line number.
    entries: list[tuple[int, Entry]]
    model: str

    def to_body(self, name: str, lane: Lane | None) -> Body:
        agent_lane = LANES[self.agent.lane]
        if lane and lane.profile != agent_lane.profile:
            raise TurncheckError(
                f"{name} is from {self.agent.name}, which is not on the {lane.name} lane",
                f"its lane is {agent_lane.name}",
            )
        # The entries of a single JSON document have no lines of their own.
        lines = [line for line, _ in self.entries]
        has_lines = len(lines) == 1 or min(lines) < max(lines)
        body = read_body(
            [entry for _, entry in self.entries], name, lane or agent_lane, lines if has_lines and lines[0] else None
        )
        # Tool definitions are not stored, but these agents always send some.
        return replace(body, settings={"model": self.model, "tools": True}, agent=self.agent)
