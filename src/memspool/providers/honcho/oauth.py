"""Keeps an OAuth sign-in alive.

A refresh token works once, and using it again revokes the sign-in. So it is read, spent and
replaced under one lock, which Hermes and every worker share.
"""

import os
import time
from contextlib import closing
from pathlib import Path

from pydantic import Field, ValidationError

from memspool.config.editing import update_json
from memspool.config.files import as_mapping, read_json
from memspool.config.sources import Model
from memspool.errors import SettingsError
from memspool.providers.honcho.settings import ConfigFile, locked
from memspool.providers.http import HttpApi
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, ProviderError, Rejected, Unavailable, Unknown

_ACCESS_PREFIX = "hch-at-"
_EARLY_SECONDS = 120
_EXCHANGE_SECONDS = 15


class Grant(Model):
    access: str = Field(alias="apikey", pattern=f"^{_ACCESS_PREFIX}", repr=False)
    refresh: str = Field(alias="refreshtoken", min_length=1, repr=False)
    endpoint: str = Field(alias="tokenendpoint", min_length=1)
    client: str = Field(alias="clientid", min_length=1)
    expires_at: float | None = Field(None, alias="expiresat")

    @property
    def seconds_left(self) -> float:
        return (self.expires_at or 0) - time.time()


class _Issued(Model):
    access_token: str = Field(min_length=1)
    refresh_token: str | None = None
    expires_in: float | None = None


def grant_in(file: ConfigFile) -> Grant | None:
    """Return the host block's sign-in, or None if it has a plain key or none."""
    block, where = file.block, f"{file.path}: hosts.{file.block_name}.oauth"
    if not (block.get("oauth") and str(block.get("apikey")).startswith(_ACCESS_PREFIX)):
        return None
    try:
        return Grant.model_validate(as_mapping(block["oauth"], where) | {"apikey": block["apikey"]})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise SettingsError(f"{where} has no usable {key}; sign in again") from None


class SignIn:
    """Supplies the access token, and renews it in the settings file."""

    def __init__(self, path: Path, host: str, grant: Grant, network: Network) -> None:
        self.grant = grant
        self._network = network
        self._path = path
        self._host = host
        self._refused: str | None = None

    def token(self) -> str:
        if self.grant.seconds_left < _EARLY_SECONDS:
            try:
                self.renew()
            except Unavailable:
                if self.grant.seconds_left <= 0:  # until then the old token serves
                    raise
        return self.grant.access

    def renew(self, refused: str | None = None) -> None:
        """Reread the token, and replace it if it is about to expire or is the `refused` one."""
        try:
            with locked(self._path):
                file = ConfigFile(self._path, read_json(self._path), self._host)
                if (grant := grant_in(file)) is None:
                    raise Unavailable(f"the sign-in in {self._path} has just been removed")
                self.grant = grant
                if grant.seconds_left < _EARLY_SECONDS or grant.access == refused:
                    self._replace(file, grant)
        except SettingsError as error:
            raise Misconfigured(f"Honcho's token cannot be renewed: {error}") from None

    def _replace(self, file: ConfigFile, grant: Grant) -> None:
        if not os.access(self._path.resolve().parent, os.W_OK):
            raise SettingsError(f"the folder of {self._path} is read-only")
        issued = self._exchange(grant)
        oauth = {
            "refreshToken": issued.refresh_token or grant.refresh,
            "expiresAt": int(time.time() + (issued.expires_in or 3600)),
        }
        block = {"apiKey": issued.access_token, "oauth": oauth}
        update_json(self._path, {"hosts": {file.block_name: block}})
        self.grant = grant_in(ConfigFile(self._path, read_json(self._path), self._host)) or grant

    def _exchange(self, grant: Grant) -> _Issued:
        """Spend the refresh token. No error keeps the reply's text, which may hold a token."""
        remedy = (
            "give `memspool setup honcho` a key, or sign in again with "
            "`hermes memory setup honcho` and then run `memspool hermes install`"
        )
        ended = Misconfigured(f"Honcho has ended the sign-in in {self._path}; {remedy}")
        if grant.refresh == self._refused:
            raise ended
        try:
            try:
                return self._ask(grant)
            except Unknown:  # the server forgives a token's second use only for a moment
                return self._ask(grant)
        except Rejected:
            self._refused = grant.refresh
            raise ended from None
        except Misconfigured as error:
            raise Misconfigured(str(error)) from None
        except ProviderError as error:
            wait = error.retry_after if isinstance(error, Unavailable) else 0
            raise Unavailable(str(error), retry_after=wait) from None

    def _ask(self, grant: Grant) -> _Issued:
        api = HttpApi(
            "Honcho's sign-in service",
            grant.endpoint,
            {},
            url_setting=f"oauth.tokenEndpoint in {self._path}",
            key_setting=f"oauth.clientId in {self._path}, or sign in again",
            network=self._network,
        )
        form = {
            "grant_type": "refresh_token",
            "client_id": grant.client,
            "refresh_token": grant.refresh,
        }
        with closing(api):
            reply = api.write("POST", grant.endpoint, seconds=_EXCHANGE_SECONDS, data=form)
        try:
            return _Issued.model_validate(reply)
        except ValidationError:
            raise Unknown("Honcho's sign-in service answered without a token") from None
