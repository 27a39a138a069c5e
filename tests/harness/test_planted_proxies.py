"""Faults injected into a pass-through proxy. The benchmark searches for each; here each has one fixed witness."""

import json
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import turncheck
from turncheck import assert_case, parse
from turncheck.oracles.hosts import install

MISMATCH = "reply-mismatch"
#: Each fault's rule, and the transcript, traffic and settings that trigger it.
WITNESS_BY_FAULT = {
    "anthropic-adds-cache-marker": ("cache-marker-order", "U", {}, {"system": "cached"}),
    "responses-drops-compaction-trigger": ("lost-content", "U X:compaction-trigger", {}, {}),
    "anthropic-drops-system-blocks": ("lost-content", "U", {}, {"system": "blocks"}),
    "anthropic-drops-error-flag": ("lost-content", "U [Ca] Oa:error", {}, {}),
    "chat-drops-a-tool": ("lost-content", "U", {}, {}),
    "chat-clips-results": ("altered-content", "U [Ca] Oa:huge", {}, {}),
    "responses-drops-encrypted-content": ("modified-reasoning", "U [R M] U", {}, {}),
    "google-drops-call-signatures": ("missing-reasoning", "U [Ca*] Oa", {}, {}),
    "chat-fragments-go-to-the-latest-call": (MISMATCH, "U [Ca Cb] Oa Ob", {"fragments": True, "interleaved": True}, {}),
    "chat-trims-deltas": (MISMATCH, "U", {"fragments": True}, {}),
    "chat-drops-done": (MISMATCH, "U", {}, {}),
    "chat-hides-the-token-limit": (MISMATCH, "U", {"trouble": "token-limit"}, {}),
    "chat-renames-ids-one-way": (MISMATCH, "U [Ca] Oa", {}, {}),
    "chat-whole-reply-keeps-one-call": (MISMATCH, "U [Ca Cb] Oa Ob", {"stream": False}, {}),
    "chat-decodes-each-chunk": (MISMATCH, "U", {"cuts": True}, {}),
    "anthropic-forgets-half-events": (MISMATCH, "U", {"cuts": True}, {}),
    "anthropic-drops-signature": (MISMATCH, "U [R M] U", {}, {}),
    "anthropic-drops-event-names": (MISMATCH, "U", {}, {}),
    "anthropic-stops-at-a-ping": (MISMATCH, "U", {"keep_alives": True}, {}),
    "responses-repeats-deltas": (MISMATCH, "U", {}, {}),
    "responses-last-event-lacks-calls": (MISMATCH, "U [M Ca] Oa", {}, {}),
    "google-thoughts-become-text": (MISMATCH, "U [R M] U", {}, {}),
    "chat-finishes-a-broken-stream": (MISMATCH, "U", {"trouble": "early-end"}, {}),
    "anthropic-swallows-error-events": (MISMATCH, "U", {"trouble": "error-event"}, {}),
    "chat-apologises-for-errors": (MISMATCH, "U", {"trouble": "overflow"}, {}),
    "chat-retry-repeats-the-prompt": ("duplicated-content", "U", {"trouble": "rate-limit"}, {}),
    "anthropic-retry-cuts-the-history": ("orphan-result", "U [Ca] Oa", {"trouble": "server-error"}, {}),
    "chat-restarts-a-broken-stream": (MISMATCH, "U", {"trouble": "reset"}, {}),
}


@pytest.fixture(scope="module")
def url_template():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    source, address = Path(__file__).parents[1] / "candidates" / "proxies.ts", f"http://127.0.0.1:{port}"
    with subprocess.Popen([install.ensure_bun(), source, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            names = None
            while names is None and process.poll() is None:
                time.sleep(0.05)
                with suppress(OSError), build_opener(ProxyHandler({})).open(address) as response:
                    names = json.load(response)
            assert names == ["none", *WITNESS_BY_FAULT]
            yield address + "/%s/{upstream}"
        finally:
            process.kill()


@pytest.mark.parametrize("fault", WITNESS_BY_FAULT)
def test_the_fault_fails_and_the_sound_proxy_passes(url_template, fault):
    (rule, notation, traffic, settings), lane = WITNESS_BY_FAULT[fault], fault.partition("-")[0]
    case = parse(notation, lane), {"traffic": {"stream": True, **traffic}, "settings": settings}
    assert_case(url_template % "none", *case, kind="proxy", lane=lane, lossless=True)
    with pytest.raises(AssertionError, match=rule):
        assert_case(url_template % fault, *case, kind="proxy", lane=lane, lossless=True)


def test_a_search_shrinks_the_traffic_too(url_template):
    options = {"kind": "proxy", "lane": "chat", "lossless": True, "cases": 100, "seed": 1}
    (finding,) = turncheck.run(url_template % "chat-fragments-go-to-the-latest-call", **options).findings
    assert finding.params == {"traffic": {"stream": True, "fragments": True, "interleaved": True}}
    assert len(finding.input) == 4


@pytest.mark.parametrize("lane", ["responses", "chat", "anthropic", "google"])
@pytest.mark.nightly_except("chat")
def test_the_sound_proxy_passes_a_search(url_template, lane):
    assert turncheck.check(url_template % "none", kind="proxy", lane=lane, lossless=True, cases=250).compared > 240
