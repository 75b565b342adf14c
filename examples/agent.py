#!/usr/bin/env python3
"""An agent that asks Parmana, and takes the token of a yes to an executor.

    PARMANA_TOKEN=pmn_... python3 agent.py REQUEST.json http://127.0.0.1:8770/pay

The request names the executor as its "audience". This keeps no state, and is safe to run again after an
interruption at any point: the same request finds the same yes, and the executor acts once for each. A request
that a guard may allow also needs a "requestId", or each run would be a new job.

The permit's "decisionId", which is also the token's jti, is the idempotency key. Its "entry" must not be
used for that, because a restore reuses entry numbers.
"""

import json
import os
import sys
import time
import urllib.error
import urllib.request

PARMANA = os.environ.get("PARMANA_URL", "http://127.0.0.1:8750").rstrip("/")


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """Only the address that was named may see a token."""

    def redirect_request(self, *_):
        return None


def call(url, headers, body=None):
    """Returns the status and body, and tries again while the other side is away or busy."""
    for pause in (0.2, 0.5, 1, 2, 5, 10, 30, 60):
        try:
            response = urllib.request.build_opener(NoRedirects).open(urllib.request.Request(url, body, headers), timeout=90)
        except urllib.error.HTTPError as refusal:
            response = refusal
        except OSError:
            time.sleep(pause)
            continue
        with response:
            if response.status != 429 and response.status < 500:
                return response.status, json.load(response)
        time.sleep(pause)
    sys.exit(f"{url} does not answer; run this again later")


def ask(request):
    """Returns the yes, however long people take."""
    headers = {"Authorization": "Bearer " + os.environ["PARMANA_TOKEN"]}
    while True:
        # The file's own bytes are sent, since json would round its numbers.
        status, answer = call(PARMANA + "/v1/decisions", headers, request)
        if status == 200:
            return answer
        if status == 409 and "original" in answer:
            return answer["original"]  # an earlier run got the yes, and may not have used it
        if status != 428:
            sys.exit(f"refused ({answer['code']}): {answer.get('reason') or answer['detail']!r}")
        print("waiting for a signature:", answer["pending"]["url"], flush=True)
        pending = {"status": "open"}
        while pending.get("status") == "open" and "refusal" not in pending:
            _, pending = call(f"{PARMANA}/v1/pending/{answer['pending']['id']}?wait=30s", headers)
        if pending.get("status") == "expired":
            sys.exit("nobody signed in time; run this again to ask afresh")


def main(path, executor):
    with open(path, "rb") as file:
        request = file.read()
    yes = ask(request)
    if yes["outcome"] == "allow" and not json.loads(request).get("requestId"):
        sys.exit('a guard allows this each time that it is asked; add a "requestId", so that it runs once')
    if "token" not in yes:
        sys.exit('the request names no "audience", so its yes has no token')
    headers = {"Parmana-Token": yes["token"]}
    if "decisionId" in yes:  # an older daemon gives it only inside the token
        headers["Idempotency-Key"] = yes["decisionId"]
    status, result = call(executor, headers, b"")
    print(json.dumps(result))
    sys.exit(0 if status == 200 and result["status"] == "done" else 1)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
