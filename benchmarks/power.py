"""Measure each tool's detection of one-line mutants of the real hosts, and of faults that need a rare input."""

import json
import re
import subprocess
from collections.abc import Iterator
from statistics import mean, median

from arena import BENCHMARK_DIRECTORY, OMP, PI, BenchmarkEnvironment, SearchOutcome

from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.releases import parse_host_name

_OMP_IDS = "responsesCallComponent collectToolCallOriginScope toolCallPairingKey appendSegmentDuplicateSuffix"
#: The oracle, the lane, a file of its pi-ai package, the functions to mutate, and where in the last one to start.
TARGETS = (
    (
        OMP,
        "messages",
        "src/providers/transform-messages.ts",
        f"{_OMP_IDS} deduplicateToolCallIds sanitizeMalformedToolCalls transformMessages",
        "const originScope =",
    ),
    (PI, "messages", "dist/api/transform-messages.js", "transformMessages", "const result = []"),
    (
        OMP,
        "responses",
        "src/providers/openai-shared.ts",
        "repairOrphanResponsesToolOutputs repairOrphanResponsesToolCalls hoistInterleavedResponsesToolBatchMessages",
        "",
    ),
    (PI, "responses", "dist/api/openai-responses-shared.js", "convertToolResultOutput", ""),
)

_CALLS = '((m) => (m.role === "assistant" ? m.content.filter((b) => b.type === "toolCall") : []))'
_CALL_OF = (
    f"((at) => messages.findLastIndex((m, i) => i < at && {_CALLS}(m).some((c) => c.id === messages[at].toolCallId)))"
)


def _build_result_loss_fault(condition: str) -> str:
    """Return JavaScript that drops each result for which `condition` is true.

    `condition` can read the result `m`, its index `at`, and the `turn` of its call.
    """
    parameters = f'm, at, all, from = m.role === "toolResult" ? {_CALL_OF}(at) : -1, turn = all[from]'
    return f"messages = messages.filter(({parameters}) => !(turn && ({condition})))"


#: Each fault's JavaScript, and the length of its shortest repro that starts with a user message.
DEEP_FAULTS = {
    "a result 30 messages behind its call": (
        _build_result_loss_fault(
            "at - from > 30 && all.slice(from + 1, at).every((x) => x.toolCallId !== m.toolCallId)"
            " && all.slice(from + 1, at).filter((x) => x.role !== 'toolResult').length >= 30"
        ),
        33,
    ),
    "a batch of more than 32 calls": (_build_result_loss_fault(f"{_CALLS}(turn).length > 32"), 3),
    "a history of more than 200 messages": ("messages = messages.slice(-200)", 201),
    "one id used in 8 turns": (
        _build_result_loss_fault(f"all.filter((x) => {_CALLS}(x).some((c) => c.id === m.toolCallId)).length >= 8"),
        10,
    ),
    "an aborted turn, a composite id and an image": (
        _build_result_loss_fault(
            'turn.stopReason === "aborted" && m.toolCallId.includes("|") && m.content.some((b) => b.type === "image")'
        ),
        3,
    ),
    "another model, a long id and a shell run in the window": (
        _build_result_loss_fault(
            'turn.provider !== model.provider && m.toolCallId.length > 64 && all[at - 1].role === "bashExecution"'
        ),
        4,
    ),
    "a summary in the window, an error and signed reasoning": (
        _build_result_loss_fault(
            'm.isError && all[at - 1].role === "compactionSummary" && turn.content.some((b) => b.thinkingSignature)'
        ),
        4,
    ),
    "a result of more than 50,000 characters": (
        _build_result_loss_fault("m.content.some((b) => b.text?.length > 50000)"),
        3,
    ),
}


def _iter_mutants(
    environment: BenchmarkEnvironment, oracle: str, file: str, functions: str, start: str
) -> Iterator[tuple[str, dict[str, str]]]:
    path = install.locate_host(parse_host_name(oracle), environment.directory).directory.parent / "pi-ai" / file
    completed = subprocess.run(
        [install.ensure_bun(), str(BENCHMARK_DIRECTORY / "mutate.ts"), str(path), *functions.split()],
        capture_output=True,
        check=True,
    )
    mutation_report = json.loads(completed.stdout)
    lines = mutation_report["source"].split("\n")
    first = max(position for position, line in enumerate(lines) if start in line) if start else 0
    for mutant in mutation_report["mutants"]:
        position = mutant["line"]
        if mutant["within"] != functions.split()[-1] or position >= first:
            name = mutant["within"]
            header_index = next(
                index for index in range(position, -1, -1) if re.match(rf"(export )?function {name}\(", lines[index])
            )
            end = lines.index("}", position) + 1
            mutant_lines = [
                lines[header_index].removeprefix("export ").replace(name, "mutant", 1),
                *lines[header_index + 1 : position],
                mutant["text"],
                *lines[position + 1 : end],
            ]
            switch = "if (globalThis.mutated) return mutant(...arguments);"
            source = "\n".join([*lines[: header_index + 1], switch, *lines[header_index + 1 :], *mutant_lines])
            yield (
                f"{path.name}:{position + 1}: {lines[position].strip()}  →  {mutant['text'].strip()}",
                {"filter": re.escape(path.name) + "$", "source": source},
            )


def _format_summary(tool: str, outcomes: list[SearchOutcome | None]) -> str:
    detected = [outcome for outcome in outcomes if outcome and outcome.repro_length]
    lengths, times = (
        [outcome.repro_length or 0 for outcome in detected] or [0],
        [outcome.seconds for outcome in detected] or [0],
    )
    counts = f"caught {len(detected)}, hung on {outcomes.count(None)}"
    return f"  {tool}: {counts}; median {median(times):.2f} s to a repro; mean length {mean(lengths):.2f}"


def measure_mutant_detection(environment: BenchmarkEnvironment) -> None:
    for oracle, lane, file, functions, start in TARGETS:
        turncheck_outcomes: list[SearchOutcome | None] = []
        fast_check_results: list[SearchOutcome | None] = []
        for seed, (title, patch) in enumerate(_iter_mutants(environment, oracle, file, functions, start)):
            candidate = environment.write_candidate(oracle, lane, patch)
            turncheck_outcomes.append(
                outcome := environment.run_turncheck(candidate, 2, seed, oracle=oracle, lane=lane)
            )
            fast_check_results.append(peer_outcome := environment.run_fast_check(candidate, 2, seed))
            if not outcome.repro_length:
                peer_note = " (the peer catches it)" if peer_outcome and peer_outcome.repro_length else ""
                print(f"  survives{peer_note}: {title}", flush=True)
        length_pairs = [
            (a.repro_length, b.repro_length)
            for a, b in zip(turncheck_outcomes, fast_check_results, strict=True)
            if a and b and a.repro_length and b.repro_length
        ]
        print(
            f"{len(turncheck_outcomes)} mutants of {oracle} on the {lane} lane, 2 s each",
            _format_summary("turncheck", turncheck_outcomes),
            _format_summary("fast-check", fast_check_results),
            sep="\n",
        )
        lengths = " and ".join(f"{mean(side):.2f}" for side in zip(*length_pairs, strict=True))
        print(f"  on the {len(length_pairs)} that both catch, mean lengths {lengths}", flush=True)


def measure_deep_fault_detection(environment: BenchmarkEnvironment) -> None:
    for title, (fault, shortest) in DEEP_FAULTS.items():
        candidate = environment.write_candidate(OMP, fault=fault)
        turncheck_outcomes = [environment.run_turncheck(candidate, 5, seed, oracle=OMP) for seed in range(3)]
        fast_check_results = environment.run_fast_check(candidate, 5, 0)
        summary = ", ".join(
            f"{outcome.repro_length} in {outcome.seconds:.1f} s" if outcome.repro_length else "missed"
            for outcome in turncheck_outcomes
        )
        peer = fast_check_results.repro_length if fast_check_results and fast_check_results.repro_length else "missed"
        print(f"{title} (shortest {shortest}): turncheck {summary}; fast-check {peer}", flush=True)
