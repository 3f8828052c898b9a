"""Runs the real Hindsight on PostgreSQL, with a script in place of its language model."""

import json
import os
import re
import subprocess
from contextlib import contextmanager, suppress

import httpx
import psutil

from support.model import NAME, text_of
from support.programs import free_port, installed
from support.waiting import until

# PostgreSQL refuses root. In a user namespace, root is an ordinary user who owns root's files.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
FACT = re.compile(r"The \w+ is called \w+")
"""The one kind of sentence that the scripted model takes for a fact."""


def script(body):
    whole, last = text_of(body), body["messages"][-1]["content"]
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    asked = schema.get("properties", {})
    if "same_as_fact" in whole:
        facts = re.findall(rf"\[(F\d+)\] ({FACT.pattern})", last)
        lasting = {"about": "it", "kind": "lasting", "existing": [], "adds": "yes"}
        answer = {"facts": [{"fact_id": name, "new": [text], **lasting} for name, text in facts]}
    elif "Extract facts" in last:
        plain = dict.fromkeys(("when", "where", "who", "why"), "N/A") | {"fact_type": "world"}
        answer = {"facts": [{"what": text, "entities": [], **plain} for text in FACT.findall(last)]}
    else:
        seen = ". ".join(dict.fromkeys(FACT.findall(whole))) or "Nothing"
        done = {"name": "done", "arguments": {"answer": seen}}
        steps = {"query": "is called", "call": done, "answer": seen}
        answer = {name: value for name, value in steps.items() if name in asked}
    return json.dumps(answer)


def model_settings(model):
    """All but the language model, which embedded mode has settings for."""
    settings = {
        "EMBEDDINGS_PROVIDER": "openai",
        "EMBEDDINGS_OPENAI_BASE_URL": model.base_url,
        "EMBEDDINGS_OPENAI_API_KEY": "none",
        "EMBEDDINGS_OPENAI_MODEL": NAME,
        "RERANKER_PROVIDER": "rrf",
        "MCP_ENABLED": "false",
        "OTEL_TRACES_ENABLED": "false",
        "LLM_MAX_RETRIES": "0",
        "WORKER_MAX_RETRIES": "1",
        "WORKER_TASK_RETRY_BACKOFF_SECONDS": "1",
    }
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
    return {f"HINDSIGHT_API_{name}": value for name, value in settings.items()} | offline


def environment(directory, **more):
    return {"HOME": str(directory), "PATH": os.defpath, "LANG": "C.UTF-8", **more}


def end_programs_in(directory):
    """Ends what a test started with this directory as HOME, detached or not."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):  # it has gone, or is another user's
            if process.environ().get("HOME") == str(directory) and process.pid != os.getpid():
                found += [process, *process.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in found:
            with suppress(psutil.NoSuchProcess):
                end(process)
        _, found = psutil.wait_procs(found, timeout=10)


@contextmanager
def real_server(directory, model, key):
    """Yields its URL."""
    root, data = installed("hindsight"), directory / "data"
    postgres, database_port, port = root / "postgres" / "bin", free_port(), free_port()
    settings = {
        "DATABASE_URL": f"postgresql://test@127.0.0.1:{database_port}/postgres",
        "LLM_PROVIDER": "openai",
        "LLM_BASE_URL": model.base_url,
        "LLM_API_KEY": "none",
        "LLM_MODEL": NAME,
        "TENANT_EXTENSION": "hindsight_api.extensions.builtin.tenant:ApiKeyTenantExtension",
        "TENANT_API_KEY": key,
    }
    variables = model_settings(model) | {f"HINDSIGHT_API_{k}": v for k, v in settings.items()}
    options = f"-h 127.0.0.1 -p {database_port} -k '' -F"
    url, log = f"http://127.0.0.1:{port}", directory / "log"
    try:
        with log.open("wb") as output:
            how = {"env": environment(directory, **variables), "cwd": directory}
            how |= {"stdout": output, "stderr": output}
            for command in (
                [postgres / "initdb", "-D", data, "-U", "test", "-A", "trust", "-E", "UTF8", "-N"],
                [postgres / "pg_ctl", "-D", data, "-o", options, "start"],
            ):
                assert not subprocess.call([*AS_USER, *command], **how), log.read_text()
            command = [root / "bin" / "hindsight-api", "--host", "127.0.0.1", "--port", str(port)]
            server = subprocess.Popen(command, **how)
        until(lambda: server.poll() is not None or _healthy(url), 300)
        assert server.poll() is None, log.read_text()
        yield url
    finally:
        end_programs_in(directory)


def _healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
