"""A small agent on the chat lane. `create_session` is correct, and each other session factory has one planted fault."""

import asyncio
import json
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

SYSTEM_PROMPT = "You are a careful assistant that reads files."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL_NAME = "read"
TOOLS = [{"type": "function", "function": {"name": TOOL_NAME, "parameters": SCHEMA}}]
MAX_MESSAGES, MAX_TOKENS = 12, 100_000
#: Maps each planted fault to the rule that it breaks.
RULE_BY_FAULT = {
    "skips_result_on_cancel": "missing-result",
    "skips_result_on_error": "missing-result",
    "skips_repair_on_load": "missing-result",
    "stores_broken_stream": "missing-result",
    "runs_first_call_only": "missing-result",
    "trims_inside_pair": "orphan-result",
    "repeats_prompt_on_retry": "duplicated-content",
    "stores_empty_reply": "empty-content",
    "counts_in_system_prompt": "prefix-stable",
    "accepts_empty_summary": "empty-summary",
    "loses_system_prompt_on_load": "lost-system-prompt",
    "blanks_results": "lost-result",
    "stores_first_call_only": "lost-result",
    "raises_on_blank_result": "crash",
    "discards_results_on_cancel": "lost-result",
    "runs_truncated_call": "truncated-call",
    "runs_calls_again_on_retry": "repeated-call",
}


class ProviderError(Exception):
    pass


async def iter_events(url, body):
    """Yield the events of a streamed POST. HTTP/1.0 has no chunked encoding."""
    parts, data = urlsplit(url), json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port, limit=2**24)
    try:
        writer.write(f"POST {parts.path} HTTP/1.0\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data)
        if b" 200 " not in await reader.readline():
            raise ProviderError((await reader.read()).partition(b"\r\n\r\n")[2].decode())
        async for line in reader:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])
    finally:
        writer.close()


def repair_arguments(text, fault):
    try:
        return text if isinstance(json.loads(text), dict) else "{}"
    except ValueError:
        return text + '"}' if fault == "runs_truncated_call" and text else "{}"


class Session:
    def __init__(self, context, fault):
        self.context, self.fault, self.token_count = context, fault, 0
        self.path = Path(context.state_directory, "messages.json")
        self.messages = json.loads(self.path.read_bytes()) if self.path.exists() else []
        self.has_system_prompt = not (self.messages and fault == "loses_system_prompt_on_load")
        if fault != "skips_repair_on_load":
            self.answer_open_calls()

    def append_message(self, message):
        self.messages.append(message)
        self.path.with_suffix(".new").write_text(json.dumps(self.messages), encoding="utf-8")
        self.path.with_suffix(".new").replace(self.path)

    def answer_open_calls(self):
        answered_ids = {message.get("tool_call_id") for message in self.messages}
        for call in [call for message in self.messages for call in message.get("tool_calls", ())]:
            if call["id"] not in answered_ids:
                self.append_message({"role": "tool", "tool_call_id": call["id"], "content": "interrupted"})

    def build_messages(self):
        messages = self.messages
        if len(messages) > MAX_MESSAGES:
            starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
            start = min(len(messages) - MAX_MESSAGES, starts[-1])
            messages = messages[start if self.fault == "trims_inside_pair" else min(i for i in starts if i >= start) :]
        if self.fault == "blanks_results":
            messages = [
                {**message, "content": "null"} if message["role"] == "tool" else message for message in messages
            ]
        suffix = f" Messages so far: {len(self.messages)}." * (self.fault == "counts_in_system_prompt")
        return [{"role": "system", "content": SYSTEM_PROMPT + suffix}] * self.has_system_prompt + messages

    async def stream_reply(self, messages, **fields):
        reply, calls, finish_reason = {"role": "assistant", "content": ""}, {}, None
        body = {"model": self.context.model, "messages": messages, "stream": True, **fields}
        body["stream_options"] = {"include_usage": True}
        async for event in iter_events(f"{self.context.base_url}/chat/completions", body):
            self.token_count = (event.get("usage") or {}).get("prompt_tokens", self.token_count)
            for choice in event.get("choices", ()):
                reply["content"] += choice["delta"].get("content") or ""
                finish_reason = choice.get("finish_reason") or finish_reason
                for delta in choice["delta"].get("tool_calls") or ():
                    call = calls.setdefault(delta["index"], {"type": "function", "function": {"arguments": ""}})
                    call["id"] = delta.get("id") or call.get("id") or f"call_{len(self.messages)}_{delta['index']}"
                    call["function"].setdefault("name", delta["function"].get("name"))
                    call["function"]["arguments"] += delta["function"].get("arguments", "")
        for call in calls.values():
            call["function"]["arguments"] = repair_arguments(call["function"]["arguments"], self.fault)
        faulty_reasons = {"stores_broken_stream": None, "runs_truncated_call": "length"}
        if calls and finish_reason in ("tool_calls", "stop", faulty_reasons.get(self.fault, "")):
            reply["tool_calls"] = [*calls.values()][: 1 if self.fault == "stores_first_call_only" else None]
        if not finish_reason:
            if "tool_calls" in reply:
                self.append_message(reply)
            raise ProviderError("the stream ended early")
        return reply, finish_reason

    async def request_reply(self, prompt):
        try:
            return (await self.stream_reply(self.build_messages(), tools=TOOLS))[0]
        except ProviderError:
            if self.fault == "repeats_prompt_on_retry":
                self.append_message(prompt)
            if self.fault == "runs_calls_again_on_retry":
                for call in [call for message in self.messages[-3:] for call in message.get("tool_calls", ())]:
                    await self.context.call_tool("read", json.loads(call["function"]["arguments"]))
            return (await self.stream_reply(self.build_messages(), tools=TOOLS))[0]

    async def compact_history(self):
        self.token_count = 0
        summary, finish_reason = await self.stream_reply([*self.messages, {"role": "user", "content": "Summarize."}])
        if (summary["content"] and finish_reason == "stop") or self.fault == "accepts_empty_summary":
            self.messages = [{"role": "user", "content": f"So far: {summary['content']}"}]

    async def run_call(self, call):
        try:
            arguments = json.loads(call["function"]["arguments"])
            if call["function"]["name"] != TOOL_NAME or not arguments:
                raise LookupError("no such tool or argument")
            content = await self.context.call_tool("read", arguments)
        except Exception as error:
            if self.fault == "skips_result_on_error":
                raise
            content = f"error: {error}"
        if self.fault == "raises_on_blank_result":
            content.split()[0]
        self.append_message({"role": "tool", "tool_call_id": call["id"], "content": content})

    async def send(self, text):
        if self.token_count > MAX_TOKENS and len(self.messages) > 4:
            await self.compact_history()
        self.append_message(prompt := {"role": "user", "content": text})
        while True:
            reply = await self.request_reply(prompt)
            if reply["content"] or "tool_calls" in reply:
                self.append_message(reply)
            elif self.fault == "stores_empty_reply":
                self.append_message({**reply, "content": None})
            if "tool_calls" not in reply:
                return
            try:
                for call in reply["tool_calls"][: 1 if self.fault == "runs_first_call_only" else None]:
                    await self.run_call(call)
            except asyncio.CancelledError:
                while self.fault == "discards_results_on_cancel" and self.messages[-1]["role"] == "tool":
                    self.messages.pop()
                if self.fault != "skips_result_on_cancel":
                    self.answer_open_calls()
                raise


def create_session(context, fault=""):
    return Session(context, fault).send


globals().update({fault: partial(create_session, fault=fault) for fault in RULE_BY_FAULT})
