"""Candidates that each have one runtime fault, triggered by a tool result."""

import asyncio
import os
import random
import sys

from turncheck.oracles import project


def _has_tool_result(messages):
    return any(message["role"] == "toolResult" for message in messages)


def throws(messages, model):
    if _has_tool_result(messages):
        raise KeyError(messages[-1].get("toolCallId"))
    return project(messages, model)


def loops(messages, model):
    while _has_tool_result(messages):
        pass
    return project(messages, model)


def dies(messages, model):
    if _has_tool_result(messages):
        os._exit(7)
    return project(messages, model)


def exits(messages, model):
    return sys.exit(0) if _has_tool_result(messages) else project(messages, model)


def mutates(messages, model):
    for message in messages:
        if message["role"] == "toolResult":
            message["seen"] = True
    return project(messages, model)


def misshapen(messages, model):
    return "rows" if _has_tool_result(messages) else project(messages, model)


def wavers(messages, model):
    return project(messages, model)[: -1 if _has_tool_result(messages) and random.random() < 0.5 else None]


async def chatters(messages, model):
    print('{"outputs": []}')
    os.write(1, b"\xff no line end")
    print(sys.stdin.read(), file=sys.stderr)
    await asyncio.sleep(0)
    return project(messages, model)
