"""Sets one value in the text of a YAML file, and touches no other line.

A library that loads and dumps the file would rewrite its indentation, quotes and line breaks. Here
the parser only says where things are.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode

from memspool.errors import SettingsError

_INDENT = 2
_Pair = tuple[Node, Node]


def with_value(text: str, keys: Sequence[str], value: object, where: str) -> str:
    """`text` with the scalar at `keys` set or, for None, removed along with sections it empties."""
    before = _flat(yaml.safe_load(text))
    path = tuple(key.lower() for key in keys)
    if value is not None:
        text = _respelled(text, keys)
    if before.get(path) == value and type(before.get(path)) is type(value):
        return text
    root = yaml.compose(text)
    edited = _remove(text, root, keys) if value is None else _set(text, root, keys, value)
    try:
        right = _flat(yaml.safe_load(edited)) == _flat_with(before, path, value)
    except yaml.YAMLError:
        right = False
    if not right:  # an anchor, say, would carry the change to other places
        wanted = "remove it" if value is None else f"set it to {_scalar(value)}"
        raise SettingsError(f"{where}: {'.'.join(keys)} cannot be changed safely; {wanted} by hand")
    return edited


def _respelled(text: str, keys: Sequence[str]) -> str:
    """Hermes reads the file too, and finds a key only in its own letter case."""
    for (key, _), wanted in reversed(
        list(zip(_trail(yaml.compose(text), keys), keys, strict=False))
    ):
        if key.value != wanted:
            text = text[: key.start_mark.index] + wanted + text[key.end_mark.index :]
    return text


def _set(text: str, root: Node | None, keys: Sequence[str], value: object) -> str:
    trail = _trail(root, keys)
    missing = keys[len(trail) :]
    if not trail and not isinstance(root, MappingNode):
        return _insert_lines(text, len(text), _block(keys, value, 0))
    key, node = trail[-1] if trail else (None, root)
    assert node is not None
    start, end = node.start_mark.index, _end(text, node)
    if not missing:
        return text[:start] + " " * (start == end) + _scalar(value) + text[end:]
    if isinstance(node, MappingNode) and node.value and node.flow_style:
        return f"{text[: start + 1]}{_flow(missing, value)}, {text[start + 1 :]}"
    if isinstance(node, MappingNode) and node.value:
        return _insert_lines(text, end, _block(missing, value, node.value[0][0].start_mark.column))
    # The section is empty: nothing, `null` or `{}`.
    if trail and getattr(trail[-2][1] if len(trail) > 1 else root, "flow_style", False):
        return f"{text[:start]}{' ' * (start == end)}{{{_flow(missing, value)}}}{text[end:]}"
    text = text[:start].rstrip(" ") + text[end:]
    at, column = (key.end_mark.index, key.start_mark.column + _INDENT) if key else (len(text), 0)
    return _insert_lines(text, at, _block(missing, value, column))


def _remove(text: str, root: Node | None, keys: Sequence[str]) -> str:
    trail = _trail(root, keys)
    if len(trail) < len(keys):
        return text  # it comes from a merge key
    parents: list[Any] = [root, *(node for _, node in trail[:-1])]
    key, node = trail[-1]
    start, end = key.start_mark.index, _end(text, node)
    if parents[-1].flow_style:
        return text[:start] + re.sub(r"^\s*,\s*", "", text[end:])
    depth = len(trail) - 1
    while depth and len(parents[depth].value) == 1:
        section = trail[depth - 1][0].start_mark.index
        if "#" in text[section:start]:
            break
        start, depth = section, depth - 1
    return text[: text.rfind("\n", 0, start) + 1] + text[end:].partition("\n")[2]


def _trail(root: Node | None, keys: Sequence[str]) -> list[_Pair]:
    """The key and the value at each depth, as far as they exist."""
    trail: list[_Pair] = []
    node = root
    for key in keys:
        pairs = node.value if isinstance(node, MappingNode) else []
        found = [pair for pair in pairs if str(pair[0].value).strip().lower() == key.lower()]
        if not found:
            break
        trail.append(found[-1])
        node = found[-1][1]
    return trail


def _end(text: str, node: Node) -> int:
    """Where its last character is. The parser's own mark lies past any comments that follow."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return len(text[: node.end_mark.index].rstrip("\n"))
    last = node.value[-1]
    if isinstance(node, MappingNode):  # the marks of an alias are those of its anchor
        return max(last[0].end_mark.index, _end(text, last[1]))
    return max(node.start_mark.index, *(_end(text, item) for item in node.value))


def _insert_lines(text: str, after: int, lines: str) -> str:
    if (end := text.find("\n", after)) >= 0:
        return text[: end + 1] + lines + text[end + 1 :]
    return text + ("\n" if text and not text.endswith("\n") else "") + lines


def _block(keys: Sequence[str], value: object, column: int) -> str:
    lines = (f"{' ' * (column + _INDENT * depth)}{key}:" for depth, key in enumerate(keys))
    return "\n".join(lines) + f" {_scalar(value)}\n"


def _flow(keys: Sequence[str], value: object) -> str:
    return ": {".join(keys) + f": {_scalar(value)}" + "}" * (len(keys) - 1)


def _scalar(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]*", value):
        return value if yaml.safe_load(value) == value else json.dumps(value)
    return json.dumps(value, ensure_ascii=False)


def _flat(content: object, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Each value by its path. Empty sections and nulls count as absent."""
    if not isinstance(content, dict):
        return {} if content is None else {path: content}
    lowered = {str(key).strip().lower(): item for key, item in content.items()}
    return {p: v for key, item in lowered.items() for p, v in _flat(item, (*path, key)).items()}


def _flat_with(
    flat: dict[tuple[str, ...], object], path: tuple[str, ...], value: object
) -> dict[tuple[str, ...], object]:
    others = {p: v for p, v in flat.items() if p != path and not (v == "" and path[: len(p)] == p)}
    return others if value is None else {**others, path: value}
