"""Holds an adapter's requests and a fake's replies against the vendor's OpenAPI file."""

import json
import os
import re
from pathlib import Path

import jsonschema
import pytest

_DIRECTORY = os.environ.get("OPENAPI_DIR") and Path(os.environ["OPENAPI_DIR"]).resolve()


def check_traffic(name, server):
    """Check all that `server` has answered. Returns the operations used, as method and path."""
    if not _DIRECTORY:
        pytest.skip(f"set OPENAPI_DIR to a folder with the vendor's OpenAPI file as {name}.json")
    spec = json.loads(Path(_DIRECTORY, f"{name}.json").read_text(), object_hook=_with_null)
    used = set()
    for request, reply in server.replies:
        path = _template(spec, request)
        operation = spec["paths"][path][request.method.lower()]
        used.add((request.method, path))
        assert set(request.query) <= {p["name"] for p in operation.get("parameters", [])}, path
        if request.body is not None:
            known = _validate(spec, request.body, operation["requestBody"]).get("properties")
            assert not known or set(request.body) <= set(known), path
        if reply.status == 200 and "content" in operation["responses"]["200"]:
            _validate(spec, reply.body, operation["responses"]["200"])
    return used


def _with_null(schema):
    """OpenAPI 3.0's `nullable`, as JSON Schema says it."""
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema


def _template(spec, request):
    matching = [
        path
        for path, methods in spec["paths"].items()
        if request.method.lower() in methods
        and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), request.path)
    ]
    assert matching, f"the vendor has no {request.method} {request.path}"
    return min(matching, key=lambda path: path.count("{"))


def _validate(spec, value, part):
    schema = part["content"]["application/json"]["schema"]
    jsonschema.validate(value, {**schema, "components": spec["components"]})
    return spec["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)
