"""Records in a peer's metadata whose it is, since different ids can have one name in Hermes."""

from dataclasses import replace

from memspool.providers.honcho.places import Place, hashed
from memspool.providers.honcho.replies import Page, Peer
from memspool.providers.honcho.server import Server

_USER_HASH = "memspool_id"


def register(server: Server, place: Place) -> Place:
    """Create a named user's peers. Returns the place with another peer if theirs is taken."""
    if place.user_hash is None:
        return place
    server.create_workspace()
    for name in (place.ai, place.own_ai):
        create(server, name)
    metadata = create(server, place.user).metadata or {}
    if _USER_HASH not in metadata:
        body = {"id": place.user, "metadata": {**metadata, _USER_HASH: place.user_hash}}
        server.read(Peer, "POST", "peers", json=body)
    elif metadata[_USER_HASH] != place.user_hash and not place.is_alias:
        place = replace(place, user=hashed(place.user, place.user_hash))
        create(server, place.user)
    return place


def create(server: Server, name: str) -> Peer:
    """Return the peer of that name, which is created if there is none."""
    return server.read(Peer, "POST", "peers", json={"id": name})


def is_unclaimed(server: Server, name: str) -> bool:
    """Say whether the peer exists, and is not the present peer of some user."""
    found = server.listed(Page[Peer], "peers/list", {"id": name})
    return any(peer.id == name and _USER_HASH not in (peer.metadata or {}) for peer in found)
