"""Recognises the files that hold credentials, by their name, their place or their content."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from memspool.config.profile import hermes_root

_NAME = re.compile(
    r"\.env(?:[._~-].*)?|.+\.env|\.envrc|[._]netrc|\.(?:pgpass|npmrc|pypirc|htpasswd|my\.cnf)"
    r"|\.git-credentials|\.vault-token|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|kubeconfig"
    r"|.+\.(?:p12|pfx|ppk|jks|keystore|kdbx|tfstate)|\.?(?:credentials|secrets)\.(?:json|toml|ya?ml)"
    r"|auth\.json|.*oauth\.json|client_secret.*\.json|webhook_subscriptions\.json|bws_cache\.json"
    r"|(?:mem0|honcho|supermemory)\.json|ov(?:cli)?\.conf(?:\..*)?",
    re.DOTALL,
).fullmatch
_TEMPLATE = re.compile(r"\.env[._-](?:example|sample|template|dist)|(?:example|sample)\.env")
_DIRECTORY = re.compile(
    r"/(?:\.(?:ssh|gnupg|aws|azure|kube|docker|git|password-store)|\.config/(?:gh|gcloud)"
    r"|mcp-tokens)/"
).search
_SYSTEM = re.compile(r"/(?:proc|sys|run/secrets|etc/(?:g?shadow-?|ssh|ssl/private))(?:/|$)").match
_IN_A_HOME = re.compile(
    r"(?:profiles/[^/]+/)?(?:config\.yaml[^/]*|(?:memspool|auth|hindsight|skills/\.hub)(?:/.*)?)"
).fullmatch
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?s:.){0,200}?[A-Za-z0-9+/]{40}"
).search


def named_as_credential(path: PurePath) -> bool:
    """Say whether the names in a path, on disk or in an archive, suggest credentials."""
    name = path.name.lower()
    by_name = _NAME(name) and not _TEMPLATE.fullmatch(name)
    return bool(by_name or _DIRECTORY(f"/{path.as_posix().lower()}/"))


class CredentialFiles:
    """Recognises the files that a tool must never upload."""

    def __init__(self, home: Path, settings: Iterable[Path], secrets: Iterable[str]) -> None:
        self._root = hermes_root(home)
        own = (home / ".env", home / "auth.json", home / "config.yaml", *settings)
        self._own = [path for path in own if path.exists()]
        self._secrets = [secret.encode(errors="surrogateescape") for secret in secrets]

    def covers(self, path: Path) -> bool:
        """Say whether a path may hold credentials, as it is written or as its links lead."""
        real = path.resolve()
        in_home = real.is_relative_to(self._root) and _IN_A_HOME(str(real.relative_to(self._root)))
        if in_home or _SYSTEM(str(real)) or named_as_credential(path) or named_as_credential(real):
            return True
        return real.exists() and any(map(real.samefile, self._own))

    def found_in(self, content: bytes) -> bool:
        """Say whether the content holds a private key, or one of the user's own keys."""
        return any(secret in content for secret in self._secrets) or bool(_PRIVATE_KEY(content))
