"""A scripted model behind OpenAI's API: chat, plain or streamed, and embeddings."""

import base64
import json
import math
import re
import struct
import uuid
import zlib

from support.server import Reply, Server

NAME = "scripted"
DIMENSIONS = 384
_USAGE = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}


def call(name, **arguments):
    """An answer that calls a tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [made]}


def text_of(body):
    """All that a chat request's messages say."""
    contents = (message.get("content") or "" for message in body["messages"])
    return "\n".join(
        c if isinstance(c, str) else json.dumps(c, ensure_ascii=False) for c in contents
    )


class Model(Server):
    """`script` takes a chat request's body, and returns text, a `call` or a `Reply`."""

    one_at_a_time = False

    def __init__(self, script=lambda body: "Noted."):
        super().__init__()
        self.script = script
        self.chats = []
        self.base_url = f"{self.url}/v1"

    def route(self, request):
        if request.path.endswith("/chat/completions"):
            return self._chat(request.body)
        if request.path.endswith("/embeddings"):
            return _embeddings(request.body)
        if request.path == "/v1/models":
            return Reply(200, {"object": "list", "data": [{"id": NAME, "object": "model"}]})
        return Reply(404)

    def _chat(self, body):
        self.chats.append(body)
        answer = self.script(body)
        if isinstance(answer, Reply):
            return answer
        message = {"role": "assistant"} | (
            {"content": answer} if isinstance(answer, str) else answer
        )
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": "chat", "created": 0, "model": NAME, "usage": _USAGE}
        if not body.get("stream"):
            choices = [choice | {"message": message}]
            return Reply(200, head | {"object": "chat.completion", "choices": choices})
        for index, each in enumerate(message.get("tool_calls", ())):
            each["index"] = index
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return Reply(200, events.encode(), {"Content-Type": "text/event-stream"})


def _embeddings(body):
    """Texts that share words come out close together."""
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    size = body.get("dimensions") or DIMENSIONS
    data = []
    for index, text in enumerate(texts):
        vector = [0.001] * size
        for word in set(re.findall(r"\w{3,}", str(text).lower())):
            vector[zlib.crc32(word.encode()) % size] += 1
        length = math.hypot(*vector)
        vector = [value / length for value in vector]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{size}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    return Reply(200, {"object": "list", "model": body["model"], "data": data, "usage": _USAGE})
