"""Runs programs.py on classic AutoGen, in that package's own environment. Each case gets a forked process."""

import json
import os
import socketserver
import sys
from xmlrpc.server import SimpleXMLRPCServer

import programs
from openai.resources.chat.completions import Completions

usages = []
create = Completions.create


def counted_create(self, **request):
    """Classic leaves the selector's calls out of its own totals, so calls are counted at the SDK."""
    response = create(self, **request)
    usages.append([response.usage.prompt_tokens, response.usage.completion_tokens])
    return response


def run(program, case_json):
    case = json.loads(case_json)
    result = getattr(programs, program)(case["task"], case)
    if isinstance(result, str):
        return json.dumps({"answer": result, "history": [], "usages": usages})
    return json.dumps({"answer": answer_in(result), "history": result.chat_history, "usages": usages})


def answer_in(result):
    """Classic's summary is empty after a lone TERMINATE. It is then given credit for the assistant's last words."""
    said = [message.get("content") or "" for message in result.chat_history[1::2]]
    texts = [text.replace("TERMINATE", "").strip() for text in [result.summary or "", *reversed(said)]]
    return next((text for text in texts if text.strip(".")), "")


class Server(socketserver.ForkingMixIn, SimpleXMLRPCServer):
    request_queue_size = 64


if __name__ == "__main__":
    Completions.create = counted_create
    with Server(("127.0.0.1", 0), logRequests=False) as server:
        server.register_function(run)
        print(f"http://127.0.0.1:{server.server_address[1]}", flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        server.serve_forever()
