"""The base of every page: its headers, its filter, its notices and its errors."""

import json
import logging
from http import HTTPStatus
from types import TracebackType
from typing import Any

from tornado.web import HTTPError, RequestHandler

from memspool.client import operations, status
from memspool.dashboard import wording
from memspool.dashboard.site import Site
from memspool.errors import InvalidInput, JournalError, MemspoolError, describe
from memspool.ingest import arguments
from memspool.journal.queue.job_search import Filter
from memspool.text.quantities import counted

log = logging.getLogger(__name__)

_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
_LISTS = ("state", "kind")
_TEXTS = ("provider", "session", "user", "older_than", "newer_than", "error")
_NOTICE = "memspool-notice"


class Page(RequestHandler):
    """Renders a template, in which Tornado escapes every value. An error is shown as a page too."""

    tab = "jobs"

    def initialize(self, site: Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")

    def get_template_namespace(self) -> dict[str, Any]:
        helpers = {"wording": wording, "link": wording.link, "counted": counted}
        return super().get_template_namespace() | helpers | {"tab": self.tab, "site": self.site}

    def typed_filter(self) -> dict[str, Any]:
        """Return the filter's fields as the address has them, without those left blank."""
        fields: dict[str, Any] = {
            **{name: list(filter(None, self.get_query_arguments(name))) for name in _LISTS},
            **{name: self.get_query_argument(name, "", strip=False) for name in _TEXTS},
        }
        return {name: value for name, value in fields.items() if value}

    def job_filter(self) -> Filter:
        """Return the filter in the address."""
        return operations.parse_filter(
            lambda field: field.replace("_", " ").capitalize(), **self.typed_filter()
        )

    def profile_name(self) -> str | None:
        """Return the profile that the address names. None stands for all."""
        return arguments.optional_name(self.get_query_argument("profile", "", False), "Profile")

    def job_id(self, name: str) -> int | None:
        """Return the job's id that the address has under this name, if any."""
        if not (text := self.get_query_argument(name, "")):
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidInput(f"`{name}` must be a job's id")
        return int(text)

    def leave_notice(self, lines: list[str], *, failed: bool) -> None:
        """Leave a few lines for the next page to show."""
        notice = json.dumps([failed, lines], ensure_ascii=False)
        self.set_signed_cookie(_NOTICE, notice, None, httponly=True, samesite="Strict")

    def take_notice(self) -> tuple[bool, list[str]] | None:
        """Return the last action's notice, once. A page that refreshes itself leaves it alone."""
        if "X-Refresh" in self.request.headers or not (notice := self.get_signed_cookie(_NOTICE)):
            return None
        self.clear_cookie(_NOTICE)
        failed, lines = json.loads(notice)
        return failed, lines

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1]
        if isinstance(error, HTTPError):
            reason = error.get_message() or HTTPStatus(status_code).phrase
        elif isinstance(error, MemspoolError):
            reason = str(error)
            self.set_status(400 if isinstance(error, InvalidInput) else 503)
        else:
            reason = f"{describe(error)}; report that as a bug"
        title = "The journal cannot be read" if isinstance(error, JournalError) else "Not possible"
        self.show_problem(title, status.cause_and_remedy(reason, ""))

    def show_problem(self, title: str, problem: status.Problem) -> None:
        """Answer with a page that has nothing but a problem."""
        self.render("problem.html", title=title, problem=problem)

    def log_exception(
        self,
        typ: type[BaseException] | None,
        value: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        """Log only a bug, and without the address, which may have a user's id."""
        if value and not isinstance(value, HTTPError | MemspoolError):
            log.error("A page failed: %s", describe(value))
