"""A trimmer that implements turncheck's language-independent JSON lines protocol. It ignores tool call pairing.

turncheck check "exec:python examples/exec/candidate.py" --kind rewrite --lane chat
"""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    if "turncheck" in request:
        reply = {"turncheck": 1}
    else:
        history, params = request["args"]
        reply = {"id": request["id"], "result": history[-params["keep"] :]}
    print(json.dumps(reply), flush=True)
