"""The adapter of Pi."""

from pathlib import Path

from turncheck.oracles.hosts.adapter import HostAdapter, Release
from turncheck.oracles.hosts.pi.contexts import PiContextBuilder
from turncheck.oracles.hosts.pi.model import PI
from turncheck.strategies.lanes.host import MessageDialect

_AGENT_PACKAGE, _AI_PACKAGE = "@earendil-works/pi-coding-agent", "@earendil-works/pi-ai"
_APIS = (
    "openai-responses",
    "azure-openai-responses",
    "openai-codex-responses",
    "openai-completions",
    "anthropic-messages",
    "google-generative-ai",
    "google-vertex",
    "bedrock-converse-stream",
)
_ENTRY_POINTS_0_80 = {
    "transform": "AI/api/transform-messages#transformMessages",
    "model": "AI/providers/all#getBuiltinModel",
    "models": "AI/providers/all#getBuiltinModels",
    "providers": "AI/providers/all#getBuiltinProviders",
    **{api: f"AI/api/{api}#stream" for api in _APIS},
    "migrate": "CA#migrateSessionEntries",
    "context": "CA#buildSessionContext",
}
_ENTRY_POINTS_0_86 = _ENTRY_POINTS_0_80 | {"normalize": "AI#normalizeContext"}

ADAPTER = HostAdapter(
    family=PI.family,
    title="Pi",
    directory=Path(__file__).parent,
    agent_package=_AGENT_PACKAGE,
    ai_package=_AI_PACKAGE,
    former_agent_packages=("@mariozechner/pi-coding-agent",),
    extension_keywords=("pi-package", "pi-extension"),
    releases=(
        Release((0, 86), _ENTRY_POINTS_0_86, PiContextBuilder),
        Release((0, 80), _ENTRY_POINTS_0_80, PiContextBuilder),
    ),
    min_version="0.80.2",
    request_sources=(
        f"{_AGENT_PACKAGE}:dist/core/messages.js",
        f"{_AI_PACKAGE}:dist/api/transform-messages.js",
        f"{_AI_PACKAGE}:dist/types.d.ts",
    ),
    notice_sources=tuple(f"{_AGENT_PACKAGE}:dist/{name}/**/*.js" for name in ("core", "modes", "extensions")),
    dialect=MessageDialect(instruction_role="system", has_provider_payload=False, has_redacted_block=False),
    model=PI,
    live_model=PI,
    process_title="pi",
    process_environment={"PI_CODING_AGENT": "true", "AI_AGENT": "pi"},
    offline_environment={"PI_OFFLINE": "1"},
    # Azure's models have no URL in the catalog, from which Pi reloads the model when an extension adds a provider.
    driver_options={"usesAwsSdk": True, "proxyVariables": ["AZURE_OPENAI_BASE_URL"]},
    hoists_system_messages=True,
)
