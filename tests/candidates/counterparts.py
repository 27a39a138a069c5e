"""The faulty or sound counterparts of other candidates. As a script, this is `sound.trim` as an `exec:` candidate."""

import json
import sys


def accept_every_body(messages, model, payload):
    return None


def skip_repair(folded, original):
    return folded


if __name__ == "__main__":
    from sound import trim

    for line in sys.stdin:
        request = json.loads(line)
        reply = {"turncheck": 1} if "turncheck" in request else {"id": request["id"], "result": trim(*request["args"])}
        print(json.dumps(reply), flush=True)
