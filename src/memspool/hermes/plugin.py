"""Implements Hermes's hooks. None raises, unless Hermes asks to be told of a failure."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent.memory_provider import MemoryProvider
from hermes_constants import get_hermes_home

from memspool.client import history_tools
from memspool.config.editing import update_yaml
from memspool.config.profile import Profile, resolve_home
from memspool.errors import JournalDamaged, JournalError, MemspoolError, describe
from memspool.hermes import panel, past, state, trouble
from memspool.hermes.chat import Chat, as_bot
from memspool.hermes.runtimes import discard_runtime, runtime_if_open, shared_runtime
from memspool.hermes.session import HermesSession
from memspool.hermes.trouble import Trouble
from memspool.history.deleted_sessions import erase_deleted
from memspool.history.importing.hermes_messages import conversation, users_words
from memspool.ingest.runtime import Runtime
from memspool.providers.contract import Provider
from memspool.providers.registry import provider_for_agent
from memspool.results import ToolSchema
from memspool.text.safe import printable

log = logging.getLogger(__name__)

_TOLD = trouble.Told()  # outlives plugins, of which a gateway makes one for each request
_PAUSE_SECONDS = 1.0
_FOR_THE_MODEL = "Pass this on to the user in one sentence, then answer as usual. "


class MemspoolProvider(MemoryProvider):  # type: ignore[misc]
    """The plugin. Every hook accepts unknown keywords, as each release of Hermes adds some."""

    pre_compress_checkpoint_api_version = 2

    def __init__(self) -> None:
        self._chat = Chat(Path(get_hermes_home()), "unnamed", {})
        self._runtime: Runtime | None = None
        self._provider: Provider | None = None
        self._warn: Callable[[str], object] | None = None
        self._failures: dict[str, Trouble] = {}
        self._told = trouble.Told()
        self._kept_sessions_notice: str | None = None
        self._turn_began = time.time()
        self._compressing = False
        self._paused_until = 0.0
        self._on_since = 0.0

    @property
    def name(self) -> str:
        return "memspool"

    def is_available(self) -> bool:
        """Return True, because Hermes would silently drop an unavailable provider."""
        return True

    def initialize(self, session_id: str, **facts: Any) -> None:
        self._warn = facts.get("warning_callback")
        self._runtime = self._provider = None
        self._turn_began = time.time()
        with self._guarded("memory could not be opened"):
            home = resolve_home(facts.get("hermes_home") or get_hermes_home())
            self._chat = Chat(home, session_id or "unnamed", facts)
            self._on_since = min(past.settings_changed_at(home), time.time())
            runtime = self._open()
            if runtime.provider:
                self._enter()
                runtime.find_worker()  # so that it is up by the first recall
        self._follow_deletions()
        self._compare_memory_files()

    def get_tool_schemas(self) -> list[ToolSchema]:
        """List the model's tools, the same before `initialize` and with a broken journal."""
        with self._guarded("memory could not be opened"):
            provider = self._active_provider()
            return (
                [t.schema() for t in provider.tools] + history_tools.schemas() if provider else []
            )
        return []

    def system_prompt_block(self, **_: Any) -> str:
        with self._guarded("memory could not be opened"):
            return self._session().system_prompt()
        return ""

    def on_turn_start(self, turn_number: int = 0, message: str = "", **turn: Any) -> None:
        self._turn_began, self._compressing = time.time(), False
        if turn.keys() & {"author_id", "author_name", "author_is_bot"}:
            is_bot = bool(turn.get("author_is_bot"))
            self._chat.set_speaker(turn.get("author_id"), turn.get("author_name"), is_bot)
        self._chat.begin_turn(message)
        self._follow_deletions()
        self._tell()

    def prefetch(self, query: str, *, session_id: str = "", **_: Any) -> str:
        context = ""
        with self._guarded("recall failed"):
            context = self._session(session_id).prefetch_unseen(query, self._chat.blocks)
        if self._warn:
            if self._failures:
                self._tell()
            return context
        # Only Hermes's own terminal offers a way to the user. Elsewhere it leads through the model.
        notices = [
            _FOR_THE_MODEL + each.notice(self._chat.home, with_cause=False) for each in self._news()
        ]
        return "\n\n".join(filter(None, (*notices, context)))

    def queue_prefetch(self, query: str = "", **_: Any) -> None:
        """Do nothing: `prefetch` has asked the provider, and one recall a turn is enough."""

    def sync_turn(
        self,
        user_content: Any,
        assistant_content: Any,
        *,
        session_id: str = "",
        messages: Sequence[Any] | None = None,
        turn_author: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> None:
        with self._guarded("a turn could not be stored"):
            self._chat.blocks.confirm(messages)
            who = turn_author or {}
            user_id, author = who.get("id"), who.get("name") or who.get("id") or self._chat.author
            if who.get("is_bot"):
                user_id, author = as_bot(user_id, who.get("name"))
            session = self._session(session_id, user_id)
            transcript = conversation(messages)
            asked = session.with_interrupted(users_words(user_content) or user_content, transcript)
            session.sync_turn(asked, assistant_content, transcript, author=author)
            self._follow_undo(session_id or self._chat.session_id)
        self._follow_deletions(session_id or self._chat.session_id)
        self._compare_memory_files()
        self._tell()

    def handle_tool_call(self, tool_name: str, args: Any, **caller: Any) -> str:
        with self._guarded("a memory tool failed"):
            session = self._session(caller.get("session_id") or "", caller.get("user_id"))
            result = session.run_tool(tool_name, args, self._chat.spoke_at(caller.get("user_id")))
            return json.dumps(result, ensure_ascii=False)
        cause = self._failures.get("a memory tool failed", Trouble("")).cause
        return json.dumps({"error": f"{tool_name} failed: {cause}"})

    def on_memory_write(
        self,
        action: str,
        target: str,
        content: str = "",
        metadata: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> None:
        with self._guarded("a memory entry could not be mirrored"):
            more = metadata or {}
            old_text = more.get("previous_content") or more.get("old_text")
            self._session().memory_written(action, target, content, old_text)

    def on_delegation(
        self, task: str, result: str, *, child_session_id: str = "", **_: Any
    ) -> None:
        with self._guarded("a subagent's result could not be stored"):
            if result:
                self._session().delegation(task, result, child_session_id)

    def on_pre_compress(
        self, messages: Sequence[Any], *, require_checkpoint: bool = False, **_: Any
    ) -> str:
        self._compressing = True
        self._chat.blocks.clear()
        with self._guarded("a checkpoint could not be stored", reraise=require_checkpoint):
            self._session().pre_compress(self._transcript(messages))
        self._tell()
        return ""

    def on_session_end(self, messages: Sequence[Any] | None = None, **_: Any) -> None:
        """End the session, or only commit it if Hermes is in the middle of a compression."""
        compressing, self._compressing = self._compressing, False
        with self._guarded("the session's end could not be stored"):
            transcript = self._transcript(messages)
            for session in self._chat.everyone(self._open()):
                (session.commit if compressing else session.end)(transcript)
                transcript = []
        self._compare_memory_files()
        self._tell()

    def on_session_switch(
        self,
        new_session_id: str,
        *,
        parent_session_id: str = "",
        reset: bool = False,
        rewound: bool = False,
        reason: str = "",
        **_: Any,
    ) -> None:
        left, self._compressing = self._chat.session_id, False
        if reason != "branch":  # which alone keeps the whole transcript
            self._chat.blocks.clear()
        if new_session_id and new_session_id != left:
            self.on_session_end()  # which `/resume` and `/branch` leave out
            continues = not reset and reason != "resume"
            self._chat.switch(new_session_id, (parent_session_id or left) if continues else None)
            with self._guarded("memory could not be opened"):
                self._enter()
        if rewound:
            with self._guarded("a turn could not be taken back"):
                if not self._follow_undo(self._chat.session_id):
                    self._session().undo_last()
        self._tell()

    def shutdown(self, **_: Any) -> None:
        """Journal the last changes to memory files. Delivery goes on after Hermes has gone."""
        self._compare_memory_files()

    def backup_paths(self) -> list[str]:
        with self._guarded("memory could not be opened"):
            profile = Profile.load(self._chat.home)
            provider, _ = provider_for_agent(profile)
            files = provider.settings_files(profile) if provider else ()
            return [str(f) for f in files if f.exists() and not f.is_relative_to(profile.home)]
        return []

    def post_setup(self, hermes_home: str, config: object = None, **_: Any) -> None:
        """Install Memspool when it is chosen in `hermes memory setup`."""
        from memspool.hermes.install import install

        try:
            lines = install(resolve_home(hermes_home))
        except MemspoolError as error:
            raise SystemExit(f"memspool: {printable(str(error))}") from None
        lines.append("To choose another provider behind it, run `hermes memspool setup`.")
        print(printable("\n".join(lines)))

    def on_profile_created(self, profile_name: str, hermes_home: str, **_: Any) -> None:
        """Give a cloned profile the plugin's folder, which Hermes does not copy."""
        from memspool.hermes.install import install

        with self._guarded("the new profile could not be set up"):
            install(resolve_home(hermes_home))

    def on_profile_renamed(self, old_name: str, new_name: str, hermes_home: str, **_: Any) -> None:
        """Keep a renamed profile's history, and go on delivering its pending work."""
        with self._guarded("the renamed profile could not be opened"):
            profile = Profile.load(hermes_home)
            discard_runtime(profile.home.with_name(old_name))
            moves_along = not profile.postgres_url and profile.journal_path.is_relative_to(
                profile.home
            )
            if not (moves_along or profile.settings.profile):  # the journal knows only the old name
                update_yaml(profile.home / "config.yaml", {"memory.memspool.profile": old_name})
            if profile.has_journal:
                shared_runtime(profile.home).find_worker()

    def read_config_fields(self, hermes_home: str, **_: Any) -> dict[str, Any]:
        """Return the values for Memspool's panel in Hermes's dashboard."""
        return panel.read(resolve_home(hermes_home))

    def write_config_fields(self, values: Mapping[str, Any], hermes_home: str, **_: Any) -> None:
        """Store what was entered in that panel. Hermes expects a `ValueError` if it is wrong."""
        panel.write(resolve_home(hermes_home), values)

    def get_status_config(self, config: object = None, **_: Any) -> dict[str, Any]:
        """Return what `hermes memory status` shows."""
        from memspool.client.status import report

        try:
            status = report(self._open())
        except MemspoolError as error:
            return {"problem": printable(str(error))}
        problems = " ".join(f"{p['cause']} {p['cure']}" for p in status["problems"])
        shown = {key: status[key] for key in ("provider", "pending", "delivered", "dead")}
        return shown | {"problems": printable(problems) or "none"}

    def _open(self) -> Runtime:
        if self._runtime is None or self._runtime.outdated:
            self._runtime = shared_runtime(self._chat.home)
        return self._runtime

    def _session(self, session_id: str = "", user_id: Any = None) -> HermesSession:
        return self._chat.session(self._open(), session_id, user_id)

    def _active_provider(self) -> Provider | None:
        if runtime := self._runtime or runtime_if_open(self._chat.home.resolve()):
            runtime.refresh()
            return runtime.provider
        if self._provider is None:
            self._provider, _ = provider_for_agent(Profile.load(self._chat.home))
        return self._provider

    def _enter(self) -> None:
        """Catch up with a session that has a past. A gateway's `/undo` calls no hook."""
        if self._follow_undo(self._chat.session_id):
            self._session().resume()

    def _transcript(self, messages: Sequence[Any] | None) -> list[Any]:
        """Return a transcript without its part from a time when memory may have been off."""
        earlier = state.asked_before(self._chat.home, self._chat.session_id, self._on_since)
        return self._session().without_earlier(conversation(messages), earlier)

    def _follow_deletions(self, session_id: str | None = None) -> None:
        if self._runtime and time.monotonic() > self._paused_until:
            short_timeouts = self._runtime.database.short_timeouts()  # the next hook goes on
            with self._guarded("a deleted session could not be erased"), short_timeouts:
                if notice := erase_deleted(self._runtime, session_id):
                    self._kept_sessions_notice = f"Memspool: {notice}"

    def _follow_undo(self, session_id: str) -> bool:
        """Take back the turns that Hermes has undone. Return False if it has no record of them."""
        record = state.record_of(self._chat.home, session_id)
        if record.undone:
            self._session(session_id).undo(record.undone)
        return record.has_messages

    def _compare_memory_files(self) -> None:
        # Skipped just after the journal has failed, when a second wait would not help.
        if self._runtime and time.monotonic() > self._paused_until:
            short_timeouts = self._runtime.database.short_timeouts()
            with self._guarded("a memory entry could not be mirrored"), short_timeouts:
                self._session().compare_memory_files(self._turn_began)

    @contextmanager
    def _guarded(self, what: str, *, reraise: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("%s: %s", what.capitalize(), describe(error))
            self._failures[what] = Trouble(what, describe(error))
            if isinstance(error, JournalError):
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            if isinstance(error, JournalDamaged):  # it may have been moved aside, as advised
                self._runtime = None
                discard_runtime(self._chat.home)
            if reraise:
                raise
        else:
            self._failures.pop(what, None)

    def _news(self) -> list[Trouble]:
        troubles = []
        if self._runtime:
            with self._guarded("the journal could not be read"):
                troubles = trouble.current(self._runtime)
        for failure in [*self._failures.values()][:1]:  # a broken journal fails every hook
            troubles.append(Trouble("memory is failing", f"{failure.what}: {failure.cause}"))
        told = self._told if self._warn else _TOLD
        news = told.news((self._chat.home, self._chat.listener), troubles)
        for each in news:
            log.warning("%s", each.notice(self._chat.home, with_cause=True))
        return news

    def _tell(self) -> None:
        if self._warn is None:
            return
        notices = [each.notice(self._chat.home, with_cause=True) for each in self._news()]
        kept, self._kept_sessions_notice = self._kept_sessions_notice, None
        for notice in filter(None, [*notices, kept]):
            try:
                trouble.show(self._warn, printable(notice))
            except Exception as error:  # noqa: BLE001 - the host's code
                log.warning("A notice could not be shown: %s", describe(error))
