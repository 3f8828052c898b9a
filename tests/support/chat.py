"""Builds transcripts in the OpenAI format."""


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def tool_use(call_id, result, arguments="{}"):
    call = {"id": call_id, "type": "function", "function": {"name": "run", "arguments": arguments}}
    return [
        assistant(None, tool_calls=[call]),
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def exchanges(numbers):
    return [m for n in numbers for m in (user(f"question {n}"), assistant(f"answer {n}"))]
