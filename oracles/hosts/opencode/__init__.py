"""The adapter of OpenCode. Versions 1 and 2 are different programs, and neither loads the other's plugins."""

import json
import platform
import re
import sys
from pathlib import Path

from turncheck.oracles.hosts.acp_adapter import AcpHostAdapter, Launch, LaunchRequest
from turncheck.strategies.model.rows import Entry

_PLUGIN_PACKAGE = "@opencode-ai/plugin"
#: These are bundled with the executable.
_PROVIDER_PACKAGES = {
    "responses": "@ai-sdk/openai",
    "chat": "@ai-sdk/openai-compatible",
    "anthropic": "@ai-sdk/anthropic",
    "google": "@ai-sdk/google",
}
_DISABLED_FEATURES = ("AUTOUPDATE", "MODELS_FETCH", "FREE_MODELS", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
_DISABLED_FEATURES_IN_PROJECT = ("EXTERNAL_SKILLS", "PROJECT_CONFIG", "FFF")
#: Version 2 probes these providers for models, unless their built-in plugins are removed.
_LOCAL_PROVIDERS = ("ollama", "lmstudio", "vllm", "opencode")
#: With these files, version 1 does not wait for an npm install before it loads plugins.
_HOME_FILES = {
    ".config/opencode/node_modules/.keep": "",
    ".config/opencode/package-lock.json": json.dumps({"packages": {"": {"dependencies": {_PLUGIN_PACKAGE: "*"}}}}),
}
#: Version 2 offers a session's MCP tools up to 0.15 s after it has opened the session.
_TOOL_REGISTRATION_SECONDS = 0.25
_LOAD_REPORT_NAME, _LOG_PATTERN = "load-errors.txt", ".local/share/opencode/log/*.log"
_PLUGIN_LOG_ERROR = re.compile(r'level=(?:ERROR|WARN) .*?message=("(?:failed to load|configured) plugin.*)')


def _get_binary_package(version: tuple[int, ...]) -> str:
    system = "windows" if sys.platform == "win32" else sys.platform
    architecture = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64"
    return f"{'opencode' if version < (2,) else '@opencode/cli'}-{system}-{architecture}"


def _build_config(request: LaunchRequest) -> Entry:
    (server_name, server_url), is_version_2 = request.mcp_server, request.version >= (2,)
    model = {"reasoning": True, "tool_call": True, "limit": {"context": 200_000, "output": 16_000}}
    provider = {
        "npm": _PROVIDER_PACKAGES[request.lane],
        "options": {"baseURL": request.base_url, "apiKey": "placeholder"},
        "models": {request.model: model},
    }
    # By default, version 2 offers MCP tools only inside its `execute` tool. Version 1 rejects that key.
    server = {"type": "remote", "url": server_url, "oauth": False} | ({"codemode": False} if is_version_2 else {})
    # This directory is the plugin that checks the others.
    plugins = [path.as_uri() for path in (*request.plugin_paths, Path(__file__).parent) if request.plugin_paths]
    removed_plugins = [f"-opencode.provider.{name}" for name in _LOCAL_PROVIDERS]
    return {
        **dict.fromkeys(("snapshot", "lsp", "formatter"), False),
        "agent": {"title": {"disable": True}},
        "enabled_providers": ["turncheck"],
        "model": f"turncheck/{request.model}",
        "provider": {"turncheck": provider},
        "mcp": {server_name: server},
        **({"plugins": removed_plugins + plugins} if is_version_2 else {"plugin": plugins}),
    }


def _build_launch(request: LaunchRequest) -> Launch:
    environment = {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES + _DISABLED_FEATURES_IN_PROJECT}
    environment["OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER"] = "1"
    environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(_build_config(request))
    report_path, paths = str(request.home_directory / _LOAD_REPORT_NAME), [*map(str, request.plugin_paths)]
    load_check = {"paths": paths, "majorVersion": request.version[0], "reportPath": report_path}
    environment["TURNCHECK_LOAD_CHECK"] = json.dumps(load_check)
    return Launch(["acp"], environment, _HOME_FILES, _TOOL_REGISTRATION_SECONDS if request.version >= (2,) else 0)


def _find_load_error(home_directory: Path) -> str:
    if not (report_path := home_directory / _LOAD_REPORT_NAME).exists():
        return "the host loaded no plugin"
    logs = (path.read_text(encoding="utf-8", errors="replace") for path in home_directory.glob(_LOG_PATTERN))
    return report_path.read_text(encoding="utf-8") or next(
        (match for log in logs for match in _PLUGIN_LOG_ERROR.findall(log)), ""
    )


ACP_ADAPTER = AcpHostAdapter(
    family="opencode",
    title="OpenCode",
    default_version="1.19.6",
    plugin_packages={"@opencode/plugin": "2.2.5", _PLUGIN_PACKAGE: "1.19.6"},
    get_binary_package=_get_binary_package,
    build_launch=_build_launch,
    find_load_error=_find_load_error,
)
