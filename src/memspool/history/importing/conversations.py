"""Journals conversations from files: stage them, find the copies, and add what is new."""

from collections.abc import Iterable

from memspool.history.importing import matching, names, stage
from memspool.history.importing.copies import mark_copies
from memspool.history.importing.items import Item
from memspool.history.importing.run import Run
from memspool.history.importing.stage import Stage, State
from memspool.history.importing.writer import Writer
from memspool.history.scratch import scratch
from memspool.ingest.transcript import asks


def import_conversations(run: Run, items: Iterable[Item]) -> None:
    with scratch(stage.SCHEMA + names.SCHEMA + matching.SCHEMA) as space:
        staged = Stage(run, space)
        staged.fill(items)
        for chat in staged.chats():
            if not chat.skipped:
                mark_copies(staged, chat)
            left_out = staged.messages(chat.id, *([] if chat.skipped else [State.UNDONE]))
            run.count("skipped", sum(asks(each.digest) for each in left_out))
            if not chat.skipped:
                with run.database.read() as tx:
                    origin = names.origin_of(tx, run.profile, staged, chat, run.user_id)
                if run.unasked and origin.platform == "api_server" and not origin.user:
                    continue  # it may be any caller's, and would be recalled as the owner's
                Writer(run, staged, chat, origin).write()
