"""One faulty function per kind. The stored files in ../d46b670 and ../0c7a766 were written for this code."""

from turncheck.oracles import project


def project_without_last_result(messages, model):
    rows = project(messages, model)
    return rows[:-1] if rows and rows[-1]["role"] == "toolResult" else rows


def refuse_long_request(messages, model, payload):
    return len(payload["input"]) > 2 and "too long"


def keep_last_two(history, params):
    return history[:1] + history[1:][-2:]


def skip_repair(folded, original):
    return folded
