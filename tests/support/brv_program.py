"""A `brv` that starts fast: `brv_program.py STATE_DIRECTORY ARGUMENT...`. `FakeBrv` drives it.

Its replies have the form of byterover-cli 3.14.0's. Its model keeps each text whole.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH103, PTH109, PTH110, PTH120, PTH123
import json
import os
import re
import sys
import time

STATE, *ARGUMENTS = sys.argv[1:]
COMMAND = "view" if ARGUMENTS[:2] == ["curate", "view"] else ARGUMENTS[0]
FRONT_MATTER = "---\ntitle: note\nsummary: A note\ntags: []\ncreatedAt: '2000-01-01'\n---\n"


def read(name):
    with open(f"{STATE}/{name}") as file:
        return [json.loads(line) for line in file]


def append(name, value):
    with open(f"{STATE}/{name}", "a") as file:
        file.write(json.dumps(value) + "\n")


def reply(data, success=True, indent=None):
    print(json.dumps({"command": COMMAND, "data": data, "success": success}, indent=indent))


def project():
    folder = os.getcwd()
    while not os.path.exists(f"{folder}/.brv") and folder != "/":
        folder = os.path.dirname(folder)
    return os.getcwd() if folder == "/" else folder


def log():
    return [entry for entry in reversed(read("log")) if entry["project"] == project()]


def matches(text):
    words = set(re.findall(r"\w{3,}", text.lower()))
    notes = (entry["input"]["context"] for entry in log() if entry["summary"].get("added"))
    return [note for note in notes if words & set(re.findall(r"\w{3,}", note.lower()))]


def curate(text, fault):
    entry = {
        "id": f"cur-{time.time_ns()}",
        "project": project(),
        "input": {"context": text},
        "startedAt": time.time_ns() // 10**6,
        "status": "completed",
        "summary": {"added": 1},
    }
    if len(text.encode("utf-16-le")) >= 40_000:
        entry["input"]["context"] = text[:5000]
    append("log", entry | fault.get("entry", {}))
    if (entry | fault.get("entry", {}))["summary"].get("added"):
        os.makedirs(f"{project()}/.brv/context-tree/notes", exist_ok=True)
        with open(f"{project()}/.brv/context-tree/notes/{entry['id']}.md", "w") as note:
            note.write(FRONT_MATTER + entry["input"]["context"])
    reply({"event": "thinking"})
    changes = {} if "entry" in fault else {"changes": {"created": [], "updated": ["note.md"]}}
    return {"event": "completed", "status": "completed", "logId": entry["id"], **changes}


def answer(text, fault):
    if COMMAND == "curate":
        return curate(text, fault)
    if COMMAND == "view":
        return log()[: int(ARGUMENTS[ARGUMENTS.index("--limit") + 1])]
    if COMMAND == "search":
        return {"results": [{"path": "n.md", "excerpt": FRONT_MATTER + n} for n in matches(text)]}
    if COMMAND == "query":
        miss = f'**Summary**: No matching knowledge found for "{text}".'
        return {"status": "completed", "result": "\n".join(matches(text)) or miss}
    return {"cliVersion": "3.14.0", "contextTreeStatus": "no_vc", "projectRoot": project()}


def main():
    number = sum(call["command"] == COMMAND for call in read("calls"))
    faults = [f for f in read("faults") if f["command"] == COMMAND and f["number"] == number]
    fault = faults[-1] if faults else {}
    if "--" in ARGUMENTS:
        text = ARGUMENTS[ARGUMENTS.index("--") + 1]
    else:
        text = "" if fault.get("deaf") else "\n".join(sys.stdin.read().splitlines()).strip()
    ours = {name: value for name, value in os.environ.items() if re.match("BRV_|MEMSPOOL_", name)}
    call = {"arguments": ARGUMENTS, "text": text, "pid": os.getpid(), "environment": ours}
    call |= {"project": project(), "no_proxy": os.environ.get("NO_PROXY")}
    append("calls", {"command": COMMAND, **call})
    time.sleep(fault.get("sleep", 0))
    if not text and COMMAND in ("search", "query"):
        print(" ›   Error: Missing 1 required arg:", file=sys.stderr)
        sys.exit(2)
    if not text and COMMAND == "curate":
        said = "Either a context argument, file reference, or folder reference is required."
        return reply({"message": said, "status": "error"}, success=False)
    data = None if fault.get("at_once") else answer(text, fault)
    if "error" in fault:
        return reply({"message": fault["error"], "status": "error"}, success=False)
    if "prints" in fault:
        print(fault["prints"], end="")
        sys.exit(fault.get("code", 0))
    return reply(fault.get("data", data), indent=2 if COMMAND == "view" else None)


main()
