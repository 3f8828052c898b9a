"""The pages that `memspool flower` adds to Flower: the queue, the jobs, and what to do with them.

They are read from the journal, so they need no Redis, and a restart loses nothing. `views.py` and
`actions.py` have the handlers, `summary.py` and `history.py` what the Queue page shows, and
`site.py` what all requests share.
"""

from pathlib import Path

from tornado.web import StaticFileHandler, url

from memspool.config.profile import Profile
from memspool.dashboard import actions, views
from memspool.dashboard.site import Site
from memspool.workers.monitoring.flower import Pages
from memspool.workers.monitoring.flower_access import Access

_HERE = Path(__file__).parent


def pages(profile: Profile, access: Access) -> Pages:
    """Build the pages for a home's journal. Without a password they change nothing."""
    shared = {"site": Site(profile, may_act=access.password is not None)}
    routes = [
        url(r"/", views.QueuePage, shared),
        url(r"/note", views.Note, shared),
        url(r"/jobs", views.JobsPage, shared),
        url(r"/jobs/([0-9]{1,18})", views.JobPage, shared),
        url(r"/broker", views.BrokerPage, shared),
        url(r"/jobs/retry", actions.Retry, shared),
        url(r"/jobs/discard", actions.Discard, shared),
        url(r"/(pause|resume)", actions.PauseOrResume, shared),
        url(r"/assets/(.*)", StaticFileHandler, {"path": str(_HERE / "static")}),
    ]
    return Pages(routes, _HERE / "templates")
