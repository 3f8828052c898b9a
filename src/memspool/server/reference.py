"""Writes the OpenAPI document as one page of HTML, which needs no script and no other file."""

import json
from collections.abc import Iterator
from html import escape
from typing import Any

Node = dict[str, Any]

_STYLE = (
    ":root { color-scheme: light dark }"
    "body { font: 16px/1.5 system-ui; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }"
    "h3 { font-family: monospace; margin: 2rem 0 0 }"
    "td { padding: 0.1rem 1.5rem 0.1rem 0; vertical-align: top }"
    "td:first-child { font-family: monospace }"
)


def page(document: Node) -> str:
    """Return a page with every route, and then every shape that they take and return."""
    title = escape(f"{document['info']['title']} {document['info']['version']}")
    parts = [
        f'<!doctype html><html lang="en"><title>{title}</title><style>{_STYLE}</style>',
        f"<h1>{title}</h1>{_description(document['info'])}",
        '<p>For a program, the same is in <a href="openapi.json">openapi.json</a>.<h2>Routes</h2>',
    ]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            parts.append(f"<h3>{method.upper()} {escape(path)}</h3>{_description(operation)}")
            parts.append(f"<table>{''.join(_operation_rows(operation))}</table>")
    parts.append("<h2>Shapes</h2>")
    for name, shape in document["components"]["schemas"].items():
        parts.append(f'<h3 id="{escape(name)}">{escape(name)}</h3>{_description(shape)}')
        parts.append(f"<table>{''.join(_field_rows(shape))}</table>")
    return "\n".join(parts)


def _operation_rows(operation: Node) -> Iterator[str]:
    for each in operation.get("parameters", ()):
        yield _row(f"{each['name']} (in the {each['in']})", each["schema"], each.get("required"))
    for label, message in (
        ("body", operation.get("requestBody", {})),
        ("answer", operation["responses"]["200"]),
    ):
        for content in message.get("content", {}).values():
            yield _row(label, content["schema"], message.get("required"))


def _field_rows(shape: Node) -> Iterator[str]:
    for name, field in shape.get("properties", {}).items():
        yield _row(name, field, name in shape.get("required", ()))


def _row(name: str, schema: Node, required: bool | None) -> str:
    default = f"by default {json.dumps(schema['default'])}" if "default" in schema else ""
    note = "required" if required else escape(default)
    meaning = escape(schema.get("description", ""))
    return f"<tr><td>{escape(name)}<td>{_type(schema)}<td>{note}<td>{meaning}"


def _type(schema: Node) -> str:
    if name := escape(schema.get("$ref", "").rpartition("/")[2]):
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return escape(" or ".join(map(json.dumps, schema["enum"])))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return "a file" if schema.get("format") == "binary" else escape(schema.get("type", "anything"))


def _description(node: Node) -> str:
    return f"<p>{escape(node.get('description', ''))}</p>"
