#!/usr/bin/env python3
"""A support agent that asks Parmana for guidance on every turn. Type as the customer.

    PARMANA_TOKEN=pmn_... MODEL_URL=https://api.openai.com/v1 MODEL_KEY=... python3 support_agent.py SESSION

It follows the playbook named support, and uses the models that that names. Its two tools are stand-ins for a shop's.
"""

import json
import os
import sys

from agent import PARMANA, call

TOOLS = {
    "shop__find_order": lambda order: {"order": order, "status": "delivered", "paid": 1200, "flaggedForFraud": False},
    "shop__refund": lambda order: {"order": order, "refunded": 1200},
}
TAKES_AN_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
MOST_TOOL_CALLS = 5


def post(url, token, body, expected=(200,)):
    status, answer = call(url, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}, json.dumps(body).encode())
    if status not in expected:
        sys.exit(f"{url} answered {status}: {json.dumps(answer)}")
    return answer


def parmana(path, expected=(200,), **body):
    return post(PARMANA + path, os.environ["PARMANA_TOKEN"], body, expected)


def draft(guidance, messages, corrections):
    """Returns a reply or a tool call, as /v1/reviews takes it."""
    told = [{"role": "system", "content": "You are a shop's support agent.\n\n" + guidance["prompt"]}]
    told += [{"role": "user", "content": f"Result of {m['name']}: {m['content']}"} if m["role"] == "tool" else m for m in messages]
    told += [{"role": "user", "content": "A reviewer turned your draft down: " + correction} for correction in corrections]
    request = {"model": guidance["models"]["reply"], "messages": told}
    if guidance["tools"]:
        request["tools"] = [{"type": "function", "function": {"name": name, "parameters": TAKES_AN_ORDER}} for name in guidance["tools"]]
    message = post(os.environ["MODEL_URL"].rstrip("/") + "/chat/completions", os.environ.get("MODEL_KEY", ""), request)["choices"][0]["message"]
    for wanted in message.get("tool_calls") or []:
        return {"toolCall": {"name": wanted["function"]["name"], "arguments": json.loads(wanted["function"]["arguments"])}}
    return {"reply": message["content"]}


def next_step(session, messages):
    guidance = parmana("/v1/turns", playbook="support", session=session, messages=messages)
    corrections = []
    while True:
        step = draft(guidance, messages, corrections)
        if ("message" if "reply" in step else "tool") not in guidance["reviews"]:
            return step
        review = parmana("/v1/reviews", session=session, messages=messages, **step)
        if review["verdict"] == "pass":
            return step
        if "fallback" in review:
            return {"reply": review["fallback"]}
        corrections.append(review["correction"])


def run(session, name, arguments):
    """Guidance is advice. Whether a tool may run is a decision."""
    answer = parmana("/v1/decisions", (200, 403, 409, 428), action=name.replace("__", ".", 1), parameters=arguments, session=session)
    if answer["outcome"] in ("allow", "approve"):
        return TOOLS[name](arguments["order"])
    return {"notRun": answer["reason"]}


def main(session):
    messages = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        for _ in range(MOST_TOOL_CALLS + 1):
            step = next_step(session, messages)
            if "reply" in step:
                messages.append({"role": "assistant", "content": step["reply"]})
                print("agent:", json.dumps(step["reply"], ensure_ascii=False), flush=True)
                break
            result = run(session, **step["toolCall"])
            messages.append({"role": "tool", "name": step["toolCall"]["name"], "content": json.dumps(result)})
        else:
            sys.exit("the model keeps calling tools, and gives no reply")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
