"""Finds credentials that their shape gives away, whatever stands around them."""

import re
from collections.abc import Iterator

from memspool.text.redact import rule
from memspool.text.redact.rule import Rule, Span
from memspool.text.redact.values import is_mixed, is_random, is_reference

# A word starts after a non-word character, or after a line break that JSON has escaped.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_LONG_WORD = re.compile(r"[\w./:=-]{20,}+", re.ASCII)

# Anyone may start a name with one of these, so what follows must look like a key.
_PREFIXED = re.compile(
    _START
    + r"""(?P<value>
        (?: sk | csk | m0 | hch | xai | pplx | nvapi | tvly | GOCSPX | PMAK | NRAK | xkeysib
          | gl(?:pat|ptt|rt|dt) | xox[abcdeprs] | xapp | sq0(?:atp|csp) | pypi(?=-Ag)
        )-[\w-]{20,}
      | (?: gh[opsur] | github_pat | [rs]k_(?:live|test) | whsec | do[opr]_v1 | shp(?:at|ca|pa|ss)
          | lin_api | lsv2 | pcsk | sbp | sb_secret | sntry[su] | glsa | glc | figd | dckr_pat
          | pscale_(?:pw|tkn) | rubygems | nfp | tskey
        )_[\w-]{20,}
      | (?:hf|npm|gsk|r8|ntn|secret|sk|re_[A-Za-z0-9]{8}(?=_\w{24}))_[A-Za-z0-9]{24,}
      | (?:ya29|hv[bs]|dp\.(?:pt|st|ct)|sl)\.(?:[a-z]{1,3}\.)?[\w-]{20,}(?:\.[\w-]{8,})?
      | SG\.[\w-]{16,64}\.[\w-]{16,}
      | 1//0[\w-]{30,}                                               # Google's refresh token
      | [MNO][\w-]{22,27}\.[\w-]{6}\.[\w-]{27,}                      # a Discord bot's token
    )""",
    re.ASCII | re.VERBOSE,
)
_UNMISTAKABLE = re.compile(
    _START
    + r"""(?:
        A[KS]IA[0-9A-Z]{16}\b                                        # AWS
      | AIza[\w-]{35}                                                # Google
      | eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*                         # a JSON Web Token
      | (?:SK|dapi|key-)[0-9a-f]{32}\b                               # Twilio, Databricks, Mailgun
      | [0-9a-f]{32}-us\d\d?\b                                       # Mailchimp
      | pat[A-Za-z0-9]{14}\.[0-9a-f]{64}                             # Airtable
      | ATATT3[\w=-]{30,}                                            # Atlassian
      | AGE-SECRET-KEY-1[0-9A-Z]{50,}
    )""",
    re.ASCII | re.VERBOSE,
)
_TELEGRAM_BOT = re.compile(
    rf"(?:{_START}|(?<=/bot))(?P<value>\d{{6,12}}:(?:AA[\w-]{{30,}}|[\w-]{{34,35}}(?![\w-])))",
    re.ASCII,
)
# The host stays, so that the text still says what kind of address this was.
_WEBHOOK = re.compile(
    r"""(?: hooks\.slack\.com/(?:services|workflows|triggers)
          | discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks
          | webhook\.office\.com/webhookb2 | outlook\.office\.com/webhook
          | hooks\.zapier\.com/hooks/catch
        )/(?P<value>[\w@/-]{12,})""",
    re.ASCII | re.VERBOSE,
)
_SIGNED_URL = re.compile(
    r"[?&](?:sig|X-(?:Amz|Goog)-Signature)=(?P<value>[\w%+/=-]{20,})", re.ASCII
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])++[\w+/=]{16,})+)"
)
_PASSWORD_IN_URL = re.compile(r"""://[^\s/:@?#]{0,100}:(?P<value>[^\s/?#"']{1,200})(?=@)""")
_TOKEN_AS_USER = re.compile(r"://(?P<value>[\w-]{16,200})(?=@)", re.ASCII)


def _is_key(value: str) -> bool:
    return is_random(value) or is_mixed(value)


def _in_long_words(text: str, _lowered: str) -> Iterator[Span]:
    """Most texts have few words long enough to be a token, so only those are searched."""
    for word in _LONG_WORD.finditer(text):
        yield from map(re.Match.span, _UNMISTAKABLE.finditer(text, *word.span()))
        for pattern, is_secret in ((_PREFIXED, _is_key), (_TELEGRAM_BOT, is_random)):
            matches = pattern.finditer(text, *word.span())
            yield from (match.span("value") for match in matches if is_secret(match["value"]))


RULES = (
    rule.matching(("private key",), _PRIVATE_KEY, re.Match.span),
    Rule(("",), _in_long_words),
    rule.matching(("hook",), _WEBHOOK, rule.where(_is_key)),
    rule.matching(("sig=", "-signature="), _SIGNED_URL, rule.where(_is_key)),
    rule.matching(("://",), _PASSWORD_IN_URL, rule.where(lambda value: not is_reference(value))),
    rule.matching(("://",), _TOKEN_AS_USER, rule.where(is_random)),
)
