"""The built-in profiles: the rules that each provider enforces, with its error text and the source."""

from turncheck.oracles.providers.profiles import chat, claude, gemini, host, responses

BUILT_IN = (*responses.PROFILES, *chat.PROFILES, *claude.PROFILES, *gemini.PROFILES, *host.PROFILES)
