"""The grammar: every sequence of draws produces a realistic step, and every set of steps a realistic transcript.

A step is a message, or a turn with its results. Each step starts in its default form, and a sampled list of variations
modifies it. A variation is a situation, or a secondary feature of a situation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hypothesis import strategies as st

from turncheck.strategies.generation.call_generator import PARENT_SITUATIONS, CallGenerator
from turncheck.strategies.generation.sampler import Distribution, Sampler
from turncheck.strategies.generation.text_generator import TextGenerator, TextSources
from turncheck.strategies.lanes import Lane
from turncheck.strategies.lanes.host import OTHER_ORIGINS, get_notice_flags
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.roles import BRANCH_SUMMARY_ROLE, COMPACTION_SUMMARY_ROLE, NOTICE_ROLE, SHELL_ROLE
from turncheck.strategies.model.rows import Part, Row, Step

_AUXILIARY_ROLES = {
    "notice": NOTICE_ROLE,
    "developer": "developer",
    "shell": SHELL_ROLE,
    "summary": COMPACTION_SUMMARY_ROLE,
}
_STOP_FLAGS = {
    "aborted-turn": (("aborted",), ("aborted",), ("aborted", "interrupted")),
    "failed-turn": (("error",),),
    "truncated-turn": (("length",), ("length",), ("abandoned",)),
}
_SHELL_VARIATIONS = ("shell-excluded", "shell-failed", "shell-cancelled", "shell-truncated", "shell-silent")
#: The weights of the secondary features that every distribution includes.
_BASE_WEIGHTS = {
    "other-tool": 0.25,
    "second-text": 0.1,
    "text-before-call": 0.4,
    **dict.fromkeys(_SHELL_VARIATIONS, 0.25),
}

_MESSAGE_VARIATIONS = ("block-content", "blank-text", "odd-text", "image-message", "second-text", "notice-type")
#: All turns share one list, and no variation implies another. Deleting a variation's draws therefore removes only that
#: variation.
_TURN_VARIATIONS = (
    *(
        "call",
        "parallel-calls",
        "late-result",
        "text-before-call",
        "shuffled-results",
        "text-after-call",
        "second-text",
    ),
    *("signed-reasoning", "unsigned-reasoning", "interleaved-reasoning", "reasoning-only", "empty-turn"),
    *("block-content", "blank-text", "odd-text", *_STOP_FLAGS, "model-switch", "native-replay", "item-ids"),
    *("wide-batch", "orphan-result", "stretch"),
)
#: The maximum number of calls per turn that get their own variations. A wide batch appends default calls to these.
_MAX_VARIED_CALLS = 7


@dataclass
class _TurnState:
    """The values drawn so far for one turn."""

    call_generator: CallGenerator
    #: The text of a turn that calls no tool.
    answer: Part
    reasoning_parts: list[Part] = field(default_factory=list)
    extra_text_parts: list[Part] = field(default_factory=list)
    #: Parts and rows to insert, each with its position as a fraction of the length of the target list.
    interleaved_parts: list[tuple[float, Part]] = field(default_factory=list)
    interleaved_rows: list[tuple[float, list[Row]]] = field(default_factory=list)
    row_flags: set[str] = field(default_factory=set)
    stop_flags: tuple[str, ...] = ()
    origin_flags: tuple[str, ...] = ()
    item_id: str = ""
    variations: set[str] = field(default_factory=set)
    #: The number of calls if the turn is a wide batch, and the number of filler turns that follow it.
    target_call_count: int = 0
    filler_turn_count: int = 0


class _Grammar:
    def __init__(self, sampler: Sampler, lane: Lane, text_sources: TextSources) -> None:
        self._sampler, self._distribution, self._lane = sampler, sampler.distribution, lane
        self._text_generator = TextGenerator(sampler, text_sources)

    def generate_step(self) -> Step:
        return Step([self.generate_message()], []) if self._sampler.draw_fraction() < 0.3 else self._generate_turn()

    def generate_opening_step(self) -> Step:
        """Return the first step: a message, then a user message if it is not a user turn and one is required."""
        first_row = self.generate_message()
        if vocabulary.is_user_turn(first_row) or "no-user-turn" in self._distribution:
            return Step([first_row], [])
        return Step([first_row, self._text_generator.generate_text_row("user")], [])

    def generate_message(self) -> Row:
        auxiliary_roles = [role for situation, role in _AUXILIARY_ROLES.items() if situation in self._distribution]
        return self._generate_message_row(
            self._sampler.draw_item(["user"] * 2 + auxiliary_roles if auxiliary_roles else ["user"])
        )

    def _generate_message_row(self, role: str) -> Row:
        sampler, text_generator = self._sampler, self._text_generator
        if role == COMPACTION_SUMMARY_ROLE:
            return text_generator.generate_text_row(sampler.draw_item((role, BRANCH_SUMMARY_ROLE)))
        if role == SHELL_ROLE:
            shell_flags = frozenset(name.removeprefix("shell-") for name in sampler.draw_variations(_SHELL_VARIATIONS))
            return text_generator.generate_text_row(role)._replace(flags=shell_flags)
        parts = [Part("text", text_generator.generate_text(role))]
        flags = get_notice_flags(text_generator.draw_notice_type() if role == NOTICE_ROLE else None)
        for name in sampler.draw_variations(_MESSAGE_VARIATIONS + self._lane.serialization_flags):
            if name == "image-message" and role != "developer":
                image = Part("image", vocabulary.IMAGE)
                parts = sampler.draw_item(([*parts, image], [*parts, image], [*parts, image], [image, *parts], [image]))
            elif name == "second-text" and "block-content" in self._distribution:
                parts.append(Part("text", text_generator.generate_text(role)))
            elif name == "odd-text" or (name == "blank-text" and self._lane.name == "messages"):
                # A host accepts a blank user message, but its provider code omits it, as every client does.
                parts[0] = text_generator.vary_text(parts[0], name)
            elif name == "notice-type" and role == NOTICE_ROLE:
                flags = {flag for flag in flags if not flag.startswith("type:")} | get_notice_flags(
                    text_generator.draw_alternative_notice_type()
                )
            elif name == "block-content" or name in self._lane.serialization_flags:
                flags.add("blocks" if name == "block-content" else name)
        return Row(role, tuple(parts), "", frozenset(flags))

    def _generate_reasoning(self, *, signed: bool) -> Part:
        text = self._text_generator.generate_text("reasoning")
        if not signed:
            return Part("reasoning", text)
        return Part(
            "reasoning",
            "" if self._sampler.draw_fraction() >= 0.85 else text,
            signature=self._text_generator.generate_signature(),
        )

    def _generate_interruption(self) -> list[Row]:
        """Return 1 to 31 rows to insert between a call and its result, or [] if the distribution enables no role.

        The row count exceeds 1 only if the distribution contains `distant-result`.
        """
        roles = ["user"] * ("interjection" in self._distribution) + [
            role for name, role in _AUXILIARY_ROLES.items() if name in self._distribution
        ]
        if not roles:
            return []
        row = self._generate_message_row(self._sampler.draw_item(roles))
        extra_row_count = int(self._sampler.draw_fraction() ** 16 * 36) if "distant-result" in self._distribution else 0
        type_flags = frozenset(flag for flag in row.flags if flag.startswith("type:"))
        return [
            row,
            *(
                self._text_generator.generate_text_row(row.role)._replace(flags=type_flags)
                for _ in range(extra_row_count)
            ),
        ]

    def _apply_content_variation(self, turn: _TurnState, name: str) -> None:
        sampler, text_generator = self._sampler, self._text_generator
        if name in ("signed-reasoning", "unsigned-reasoning"):
            turn.reasoning_parts = [self._generate_reasoning(signed=name == "signed-reasoning")]
        elif name == "interleaved-reasoning" and (
            "signed-reasoning" in self._distribution or "unsigned-reasoning" in self._distribution
        ):
            turn.interleaved_parts.append(
                (sampler.draw_fraction(), self._generate_reasoning(signed="signed-reasoning" in self._distribution))
            )
        elif name == "text-after-call":
            turn.interleaved_parts.append(
                (1 - sampler.draw_fraction() / 2, Part("text", text_generator.generate_text("assistant")))
            )
        elif name == "second-text":
            turn.extra_text_parts = [Part("text", text_generator.generate_text("assistant"))]
        elif name in ("blank-text", "odd-text") and turn.reasoning_parts and sampler.draw_fraction() >= 0.5:
            turn.reasoning_parts = [text_generator.vary_text(turn.reasoning_parts[0], name)]
        elif name in ("blank-text", "odd-text"):
            turn.answer = text_generator.vary_text(turn.answer, name)
            turn.variations.add("text-before-call")
        else:
            turn.variations.add(name)

    def _apply_variation(self, turn: _TurnState, name: str) -> None:
        sampler, call_count = self._sampler, len(turn.call_generator.calls)
        if name in ("call", "parallel-calls"):
            if not call_count or (name == "parallel-calls" and call_count < _MAX_VARIED_CALLS):
                turn.call_generator.add_call()
        elif name == "wide-batch":
            turn.target_call_count = 8 + int(sampler.draw_fraction() ** 4 * 62)
        elif name == "stretch":
            turn.filler_turn_count = int(sampler.draw_fraction() * 100)
        elif name in _STOP_FLAGS:
            turn.stop_flags = sampler.draw_item(_STOP_FLAGS[name])
        elif name == "model-switch":
            turn.origin_flags = (sampler.draw_item(tuple(OTHER_ORIGINS)),)
        elif name == "item-ids":
            turn.item_id = f"msg_{self._text_generator.allocate_number()}"
        elif name == "late-result":
            turn.interleaved_rows.append((sampler.draw_fraction(), self._generate_interruption()))
        elif name in ("native-replay", "block-content", *self._lane.serialization_flags):
            turn.row_flags.add({"native-replay": "native", "block-content": "blocks"}.get(name, name))
        else:
            self._apply_content_variation(turn, name)

    @staticmethod
    def _build_parts(turn: _TurnState) -> tuple[Part, ...]:
        calls = turn.call_generator.calls
        if not calls and "empty-turn" in turn.variations:
            return ()
        omits_text = (
            "text-before-call" not in turn.variations
            if calls
            else turn.reasoning_parts and "reasoning-only" in turn.variations
        )
        parts = [*turn.reasoning_parts, *(() if omits_text else (turn.answer, *turn.extra_text_parts)), *calls]
        for relative_position, part in turn.interleaved_parts:
            if calls or part.kind == "reasoning":
                parts.insert(1 + int(relative_position * len(parts)), part)
        return tuple(parts)

    def _build_results(self, turn: _TurnState) -> list[Row]:
        flags = turn.row_flags - {"native"}
        results = [result._replace(flags=result.flags | flags) for result in turn.call_generator.results]
        if "shuffled-results" in turn.variations:
            results = results[1::2] + results[::2]
        for relative_position, rows in turn.interleaved_rows if results else ():
            results[int(relative_position * len(results)) : 0] = rows
        if "joined" in flags and results:
            results.append(self._text_generator.generate_text_row("user")._replace(flags=frozenset({"joined"})))
        return results

    def _generate_turn(self) -> Step:
        turn = _TurnState(
            call_generator := CallGenerator(self._sampler, self._text_generator),
            Part("text", self._text_generator.generate_text("assistant")),
        )
        for name in self._sampler.draw_variations(_TURN_VARIATIONS + self._lane.serialization_flags):
            self._apply_variation(turn, name)
        if "orphan-result" in turn.variations and call_generator.results:
            return Step(call_generator.results[:1], [])
        while 1 < len(call_generator.calls) < turn.target_call_count:
            call_generator.add_call(skip_variations=True)
        row = Row(
            "assistant",
            self._build_parts(turn),
            turn.item_id,
            frozenset((*turn.row_flags, *turn.stop_flags, *turn.origin_flags)),
        )
        filler_rows = [
            self._text_generator.generate_text_row(role)
            for _ in range(turn.filler_turn_count)
            for role in ("user", "assistant")
        ]
        return Step([row, *self._build_results(turn), *filler_rows], call_generator.delayed_results)

    def inject_lane_items(self, step: Step) -> Step:
        """Return `step` after applying a random sample of the applicable `injectors` of the lane."""
        rows, weights = step.rows, self._distribution.weights
        enabled = [injector for injector in self._lane.injectors if injector.situation in weights]
        if applicable_situations := {injector.situation: None for injector in enabled if injector.is_applicable(rows)}:
            for name in self._sampler.draw_variations(tuple(applicable_situations)):
                if injectors := [
                    injector for injector in enabled if injector.situation == name and injector.is_applicable(rows)
                ]:
                    rows = self._sampler.draw_item(injectors).inject_item(rows, self._text_generator.allocate_number)
        elif not any(injector.is_applicable(rows) for injector in self._lane.injectors):
            # Hypothesis treats fewer draws as simpler. Without this draw it would shrink towards steps to which no
            # injector applies.
            self._sampler.draw_fraction()
        return step._replace(rows=rows)


def build_distribution(weights: Mapping[str, float], text_sources: TextSources) -> Distribution:
    """Build the distribution for the situations in `weights`, including their secondary features."""
    derived_weights = {name: weights.get(situation, 0) for name, situation in PARENT_SITUATIONS.items()}
    user_name_weights = {
        "users-tool": 0.3 * bool(text_sources.extra_tools),
        "notice-type": 0.5 * bool(text_sources.extra_notices),
    }
    call_weights = {
        "call": weights.get("call", 0.7) * ("tool-call" in weights),
        "orphan-result": weights.get("orphan-result", 0) / 3,
    }
    disabled_weights = {} if "tool-call" in weights else {"parallel-calls": 0}
    return Distribution(
        {**_BASE_WEIGHTS, **derived_weights, **user_name_weights, **weights, **call_weights, **disabled_weights}
    )


@st.composite
def steps(
    draw: st.DrawFn, lane: Lane, distribution: Distribution, text_sources: TextSources, *, is_opening: bool = False
) -> Step:
    """Return a step of `lane` drawn from `distribution`. Its numbers are unique only after `renumber_for_slot`."""
    grammar = _Grammar(Sampler(draw, distribution), lane, text_sources)
    step = grammar.generate_opening_step() if is_opening else grammar.generate_step()
    return step if step.delayed_rows else grammar.inject_lane_items(step)
