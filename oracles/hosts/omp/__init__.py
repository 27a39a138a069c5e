"""The adapter of OMP (oh-my-pi), a fork of Pi."""

import os
from pathlib import Path

from turncheck.oracles.hosts.adapter import HostAdapter, Release
from turncheck.oracles.hosts.omp import contexts, entries, reminder
from turncheck.oracles.hosts.omp.model import LIVE_OMP, OMP
from turncheck.strategies.lanes.host import MessageDialect

_AGENT_PACKAGE, _AI_PACKAGE, _CORE_PACKAGE = (f"@oh-my-pi/pi-{name}" for name in ("coding-agent", "ai", "agent-core"))
_APIS = (
    "openai-responses",
    "azure-openai-responses",
    "openrouter",
    "openai-codex-responses",
    "openai-completions",
    "anthropic-messages",
    "google-generative-ai",
    "google-vertex",
    "bedrock-converse-stream",
)
_CATALOG_EXPORTS = {"model": "getBundledModel", "models": "getBundledModels", "providers": "getBundledProviders"}
_ENTRY_POINTS_14 = {
    "transform": "AI/providers/transform-messages#transformMessages",
    **{name: f"AI/models#{export}" for name, export in _CATALOG_EXPORTS.items()},
    # This dispatcher, unlike each API's own function, also rewrites icons and tags.
    **dict.fromkeys(_APIS, "AI/stream#stream"),
    "migrate": "CA/session/session-manager#migrateSessionEntries",
    "context": "CA/session/session-manager#buildSessionContext",
}
_ENTRY_POINTS_15 = _ENTRY_POINTS_14 | {
    **{name: f"@oh-my-pi/pi-catalog/models#{export}" for name, export in _CATALOG_EXPORTS.items()},
    "migrate": "CA/session/session-migrations#migrateSessionEntries",
    "context": "CA/session/session-context#buildSessionContext",
}

ADAPTER = HostAdapter(
    family=OMP.family,
    title="OMP",
    directory=Path(__file__).parent,
    upstream="pi",
    agent_package=_AGENT_PACKAGE,
    ai_package=_AI_PACKAGE,
    releases=(
        Release((19, 0), _ENTRY_POINTS_15, contexts.Omp19ContextBuilder),
        Release((15, 0), _ENTRY_POINTS_15, contexts.Omp15ContextBuilder),
        Release((14, 0), _ENTRY_POINTS_14, contexts.Omp14ContextBuilder),
    ),
    min_version="14.9.9",
    request_sources=(
        f"{_AGENT_PACKAGE}:src/session/messages.ts",
        f"{_AGENT_PACKAGE}:src/session/transcript/messages.ts",
        f"{_CORE_PACKAGE}:src/compaction/messages.ts",
        f"{_CORE_PACKAGE}:src/replay-policy.ts",
        f"{_AI_PACKAGE}:src/providers/transform-messages.ts",
        f"{_AI_PACKAGE}:src/types.ts",
    ),
    notice_sources=(f"{_AGENT_PACKAGE}:src/**/*.ts", "@oh-my-pi/pi-wire:src/*.ts"),
    dialect=MessageDialect(instruction_role="developer", has_provider_payload=True),
    model=OMP,
    live_model=LIVE_OMP,
    is_distinctive_entry=entries.is_distinctive_entry,
    describe_unsupported_edit=entries.describe_unsupported_edit,
    # OMP 19 sets no title on Windows.
    process_title=None if os.name == "nt" else "omp",
    offline_environment={"PI_OFFLINE": "1"},
    driver_options={
        "requiresSessionFile": True,
        # On Windows OMP loads a copy of its native addon. A database has `-wal` and `-shm` files beside it.
        "hostFiles": [
            ".omp/natives/**",
            ".omp/logs/omp.*",
            ".omp/cache/legacy-pi-extension-cache.db*",
            ".omp/agent/{agent,history,models,skill-descriptions,transcripts}.db*",
        ],
        # OMP has two ways past `fetch`, and would try each for many seconds: a client of its own for Anthropic, unless
        # that has a proxy, and a WebSocket for a summary from Codex. Azure's models have no URL in the catalog.
        "proxyVariables": ["PI_PROXY_ANTHROPIC", "AZURE_OPENAI_BASE_URL"],
        "sessionEnvironment": {"PI_CODEX_WEBSOCKET_RETRY_BUDGET": "0"},
    },
    live_driver_options={"reminder": [reminder.DATE, reminder.WORKING_DIRECTORY]},
    has_side_turns=True,
    continuation_lanes=("codex", "responses"),
    strip_injected_text=reminder.strip_reminder,
)
