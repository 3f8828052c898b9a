"""Changes one value in a YAML document, with ruamel.yaml's round trip.

A round trip evens out indentation and joins wrapped lines, so only the top-level section that
changes is taken from it. The edit is made to nodes, not to loaded values, which keeps each scalar's
spelling: ruamel.yaml reads YAML 1.2, and Hermes reads 1.1 with PyYAML. PyYAML checks the result.
"""

import io
import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from memspool.errors import SettingsError

_ENDS_NO_VALUE = re.compile(r"\s*(#|$)|\.\.\.\s").match
_FIRST_INDENT = re.compile(r"^( +)[^\s#-]", re.MULTILINE).search
_FIRST_LIST = re.compile(r"^( *)\w.*:\n\1( *)- ", re.MULTILINE).search


def with_value(text: str, keys: Sequence[str], value: object, where: str) -> str:
    """Return `text` with the scalar at `keys` set. None removes it, and any section it empties."""
    values, path = _flatten(yaml.safe_load(text)), tuple(key.lower() for key in keys)
    if value is None and path not in values:
        return text
    others = {p: v for p, v in values.items() if p != path and (v != "" or path[: len(p)] != p)}
    wanted = others if value is None else {**others, path: value}
    with suppress(YAMLError, yaml.YAMLError):  # reported below, as their messages quote the file
        edited = _edit(text, keys, value, values.get(path))
        # An anchor can carry the change to other places, and a list in brackets can lose comments.
        keeps_comments = edited.count("#") >= text.count("#") - str(values.get(path)).count("#")
        if _flatten(yaml.safe_load(edited)) == wanted and (keeps_comments or value is None):
            return edited
    remedy = "remove it" if value is None else f"set it to {_spell(value)}"
    raise SettingsError(f"{where}: {'.'.join(keys)} cannot be changed safely; {remedy} by hand")


def _edit(text: str, keys: Sequence[str], value: object, old: object) -> str:
    head, section, tail = _split(text, keys[0])
    editor = YAML()
    root = editor.compose(head + section)
    margin = " " * root.start_mark.column if isinstance(root, MappingNode) else ""
    found = _find(root, keys)
    if value is None and len(found) < len(keys):
        return text  # the value comes from a merge key
    if value is None and not found[-1][0].flow_style:
        return _without_lines(text, found)
    if value is None:
        found[-1][0].value.remove(found[-1][1:])
    elif (old, type(old), [key.value for _, key, _ in found]) == (value, type(value), list(keys)):
        return text
    else:
        root = _set(root, keys, value)
    section = _split(_dump(editor, root, textwrap.dedent(margin + section)), keys[0])[1]
    head = head.removesuffix(margin)
    head += "\n" if head and not head.endswith("\n") else ""
    return head + textwrap.indent(section, margin) + tail


def _split(text: str, name: str) -> tuple[str, str, str]:
    """Return the text before a top-level section, the section, and the text after it."""
    root = YAML().compose(text)
    if not isinstance(root, MappingNode):
        return text, "", ""
    found = _find(root, [name])
    start, end = root.start_mark.index, len(text)
    if found and not root.flow_style:
        start = found[0][1].start_mark.index
        marks = (key.start_mark for key, _ in root.value)
        end = next((mark.index - mark.column for mark in marks if mark.index > start), end)
    lines = text[start:end].splitlines(keepends=True)
    while _ENDS_NO_VALUE(lines[-1]):  # these comments are about what follows
        end -= len(lines.pop())
    start = start if found or root.flow_style else end
    return text[:start], text[start:end], text[end:]


def _find(node: Any, keys: Sequence[str]) -> list[tuple[Any, Any, Any]]:
    """Return the mapping, key and value at each depth that exists. Of equal keys, the last wins."""
    pairs = node.value if keys and isinstance(node, MappingNode) else []
    for key, value in reversed(pairs):
        if str(key.value).strip().lower() == keys[0].lower():
            return [(node, key, value), *_find(value, keys[1:])]
    return []


def _set(node: Any, keys: Sequence[str], value: object) -> Any:
    """Return the node that takes the place of `node`, which is None if there is none yet."""
    if not keys or not (isinstance(node, MappingNode) and node.value):
        new = YAML().compose("{}" if keys else _spell(value))
        if keys:
            new.flow_style = False
        if node and node.comment and (comment := node.comment[0]):
            width = node.end_mark.index - node.start_mark.index
            comment.column += (0 if keys else len(_spell(value))) - width  # keeps its distance
            new.comment = [comment, None]
        if not keys:
            return new
        node = new
    if found := _find(node, keys[:1]):
        _, key, child = found[0]
        key.value = keys[0]  # Hermes finds a key only in its own letter case
        node.value[node.value.index((key, child))] = key, _set(child, keys[1:], value)
    else:
        pair = YAML().compose(_spell(keys[0])), _set(None, keys[1:], value)
        node.value.insert(0 if node.flow_style else len(node.value), pair)
    return node


def _without_lines(text: str, found: list[tuple[Any, Any, Any]]) -> str:
    """Cut out an entry's lines. Deleting its node would also delete the comments that follow it."""
    start, end = found[-1][1].start_mark.index, found[-1][2].end_mark.index
    for _, key, section in reversed(found[:-1]):
        if len(section.value) > 1 or "#" in text[key.start_mark.index : start]:
            break
        start = key.start_mark.index
    return text[: text.rfind("\n", 0, start) + 1] + text[end - 1 :].partition("\n")[2]


def _dump(editor: YAML, root: Any, section: str) -> str:
    """Write a document with the indentation that `section` has."""
    output = io.StringIO()
    indent, items = _FIRST_INDENT(section), _FIRST_LIST(section)
    offset = len(items[2]) if items else 0
    editor.indent(mapping=len(indent[1]) if indent else 2, sequence=offset + 2, offset=offset)
    editor.width = 2**31
    _keep_anchors(root)
    editor.serialize(root, output)
    return output.getvalue()


def _keep_anchors(node: Any) -> None:
    """Keep the names of anchors, which ruamel.yaml would replace with numbers."""
    if isinstance(node.anchor, Anchor):
        return
    name, node.anchor = node.anchor, Anchor()
    node.anchor.value, node.anchor.always_dump = name, True
    for item in () if isinstance(node, ScalarNode) else node.value:
        for child in item if isinstance(item, tuple) else [item]:
            _keep_anchors(child)


def _spell(value: object) -> str:
    """Write a scalar, in quotes if PyYAML would take it for something else."""
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]*", value)
    if is_word and yaml.safe_load(str(value)) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _flatten(content: object, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Return each value by its path. Empty sections and nulls count as absent."""
    if not isinstance(content, dict):
        return {} if content is None else {path: content}
    lowered = {str(key).strip().lower(): item for key, item in content.items()}
    return {p: v for key, item in lowered.items() for p, v in _flatten(item, (*path, key)).items()}
