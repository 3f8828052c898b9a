"""Delivers to ByteRover, whose own model decides what becomes a note."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from memspool.config.sources import HomeFiles
from memspool.events import Mirror, Origin, PreCompress, SessionEnd, ToolUse, Turn
from memspool.providers.byterover import texts, tools
from memspool.providers.byterover.brv import Brv
from memspool.providers.byterover.curator import Curator
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.digests import user_digest
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt
from memspool.text.sequences import interleave

_RECALLED = 5
_TREES_KEPT = 256  # each remembers that brv has confirmed its folder
_MISS = "No matching knowledge"
_JOINED = "sent with others"
_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n", re.DOTALL)
_SUMMARY = re.compile(r"^summary: +(?![>|])(.+\n?)", re.MULTILINE)
_STATUS = {
    "cliVersion": "Version",
    "authStatus": "Cloud login (optional)",
    "contextTreeStatus": "Tree",
    "projectRoot": "Folder",
}


class ByteRoverAdapter(Adapter):
    def __init__(self, files: HomeFiles) -> None:
        self._tree = lru_cache(_TREES_KEPT)(partial(Brv, files))

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        groups = list(_groups([job for job in jobs if not texts.is_short(job.payload)]))
        for group in groups:
            unsent = [job for job in group if not job.steps.get(_JOINED)]
            if unsent:
                self._curate(group[0], _text_of(group))
            if group is not groups[-1]:  # if a later group is rejected, each turn comes back alone
                for job in unsent:
                    job.steps.record(_JOINED, True)
        return Receipt(contacted=bool(groups))

    def pre_compress(self, job: Job[PreCompress]) -> Receipt:
        return self._send(job, texts.of_compression(job.history(), len(job.recent())))

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        return self._send(job, texts.of_end(job.recent()))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return self._send(job, texts.of_mirror(job.payload))

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        content = tools.CURATE.parse(job.payload.arguments).content
        if self._curate(job, texts.of_note(content)):
            return Receipt(result={"result": "Stored in ByteRover's notes."})
        return Receipt(result={"result": "ByteRover read it, but reports no change to its notes."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name == tools.STATUS.name:
            status = self._own_tree(origin).status()
            lines = (f"{label}: {status[key]}" for key, label in _STATUS.items() if key in status)
            return {"status": "\n".join(lines)}
        question = tools.QUERY.parse(use.arguments).query
        trees = self._trees_to_read(origin)
        # Only the first tree is queried, as a query may call the model and take the tool's wait.
        answer = trees[0].query(question).strip() if trees else ""
        if not answer or _MISS in answer:  # brv repeats a miss for a minute, even after a curate
            found = _search(trees, question)
        else:
            found = [answer, *_search(trees[1:], question)]
        return {"result": "\n\n".join(found) or "No relevant note was found."}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        """By `search`, which unlike `query` calls no model and caches no answer."""
        # No ref: excerpts of one note differ with the question, and are not versions of each other.
        return [Memory(excerpt) for excerpt in _search(self._trees_to_read(origin), query)]

    def check(self, origin: Origin) -> None:
        self._tree("").status()
        self._tree("").query("connection check")  # which fails if no model is connected

    def close(self) -> None:
        """The daemon is brv's own, serves the user's other projects, and exits when idle."""

    def _send(self, job: Job[Any], parts: list[str]) -> Receipt:
        if not parts:
            return NOTHING_TO_SEND
        self._curate(job, parts)
        return Receipt()

    def _curate(self, job: Job[Any], parts: list[str]) -> bool:
        return Curator(self._own_tree(job.origin)).curate(job.steps, parts)

    def _own_tree(self, origin: Origin) -> Brv:
        return self._tree(user_digest(origin))

    def _trees_to_read(self, origin: Origin) -> list[Brv]:
        """Return the shared tree or, for an isolated user, theirs and that, less any empty one."""
        trees = [self._tree("")]
        if origin.isolated:
            trees = [tree for tree in (self._own_tree(origin), *trees) if tree.may_have_notes()]
        for tree in trees:
            tree.check_tree()
        return trees


def _search(trees: Sequence[Brv], query: str) -> list[str]:
    """Take the best excerpts from each tree in turn, as the scores of two trees do not compare."""
    each = [tree.search(query, _RECALLED) for tree in trees]
    excerpts = (_readable(hit.excerpt or "") for hit in interleave(*each))
    return list(filter(None, excerpts))[:_RECALLED]


def _text_of(group: Sequence[Job[Turn]]) -> list[str]:
    return texts.of_turns(job.payload.by(job.origin.author) for job in group)


def _groups(jobs: Sequence[Job[Turn]]) -> Iterator[list[Job[Turn]]]:
    """Runs of turns that fit one curate. A turn that needs several stands alone."""
    group: list[Job[Turn]] = []
    for job in jobs:
        if group and len(_text_of([*group, job])) > 1:
            yield group
            group = []
        group.append(job)
    if group:
        yield group


def _readable(excerpt: str) -> str:
    """Of a note's front matter, only the summary says anything."""

    def summary(front: re.Match[str]) -> str:
        found = _SUMMARY.search(front[1])
        return f"{found[1].strip()}\n" if found else ""

    return _FRONT_MATTER.sub(summary, excerpt).strip()
