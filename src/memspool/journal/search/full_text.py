"""Lists the passages of one audience that hold given terms, from each database's full-text index.

Neither index ranks anything, so both give the same answers. Each lists an audience's lead passages
apart from the rest, and reads no other audience's:

- SQLite's FTS5 index holds each term behind a prefix for the speaker, and again behind one for the
  group. A trigger fills it 64 passages at a time, and the newer ones are read directly.
- PostgreSQL's GIN indexes hold a passage's terms and one more, which names its user or its group.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from sqlalchemy import TextClause, text

from memspool.journal.db.database import Transaction

# A word that more passages hold is common, and only its newest ones are listed.
_LEADS_LISTED, _OTHERS_LISTED = 400, 100

_NEWEST_MATCHES = """
    SELECT group_concat(rowid) FROM (SELECT rowid FROM passage_index
        WHERE passage_index MATCH asked.value ORDER BY rowid DESC LIMIT {})"""
# The third character of a query is the digit in its prefix that says whether it is for leads.
_ON_SQLITE = text(f"""
    SELECT CASE WHEN substr(value, 3, 1) = '1' THEN ({_NEWEST_MATCHES.format(":of_leads")})
        ELSE ({_NEWEST_MATCHES.format(":of_others")}) END
    FROM json_each(:queries) AS asked ORDER BY key""")
_NOT_YET_INDEXED = text("""
    SELECT id, lead, terms FROM passages WHERE id > (SELECT last_id FROM passages_indexed)
        AND CASE WHEN :in_group THEN group_id ELSE user_id END = :name ORDER BY id""")
_ON_POSTGRES = """
    SELECT ARRAY(
        SELECT id FROM (
            SELECT id, lead FROM passages WHERE {column} IS NOT NULL
            AND array_append(string_to_array(terms, ' '), '@' || md5(profile || ' ' || {column}))
                @> array_append(string_to_array(words, ' '), '@' || md5(:profile || ' ' || :name))
            OFFSET 0) AS found
        WHERE found.lead = asked.lead ORDER BY id DESC
        LIMIT CASE WHEN asked.lead THEN :of_leads ELSE :of_others END)
    FROM unnest(CAST(:words AS text[]), CAST(:leads AS boolean[]))
        WITH ORDINALITY AS asked (words, lead, number) ORDER BY number"""


class Lookup(NamedTuple):
    """A request for the lead passages, or for the others, that hold all of some terms."""

    terms: Sequence[str]
    lead: bool

    @property
    def limit(self) -> int:
        """How many are listed at most."""
        return _LEADS_LISTED if self.lead else _OTHERS_LISTED


@dataclass(frozen=True)
class FullTextIndex:
    """The index of one user's or one group's passages."""

    profile: str
    name: str
    in_group: bool
    has_outdated: bool
    """Some passages are an earlier release's, which SQLite's index holds with no prefix."""

    def holders(self, tx: Transaction, lookups: Sequence[Lookup]) -> list[list[int]]:
        """Return for each lookup the ids of its passages, newest first, up to about its `limit`."""
        if tx.connection.dialect.name == "sqlite":
            return self._on_sqlite(tx, lookups)
        asked = {"words": [" ".join(x.terms) for x in lookups], "leads": [x.lead for x in lookups]}
        statement = _on_postgres("group_id" if self.in_group else "user_id")
        found = tx.execute(statement, profile=self.profile, name=self.name, **_limits(), **asked)
        return list(found.scalars())

    def _on_sqlite(self, tx: Transaction, lookups: Sequence[Lookup]) -> list[list[int]]:
        queries = json.dumps(list(map(self._fts5_query, lookups)))
        listed = tx.execute(_ON_SQLITE, queries=queries, **_limits()).scalars()
        found = [sorted(json.loads(f"[{ids or ''}]"), reverse=True) for ids in listed]
        wanted = {term for lookup in lookups for term in lookup.terms}
        newest = tx.execute(_NOT_YET_INDEXED, in_group=self.in_group, name=self.name)
        for passage_id, lead, terms in newest.all():
            if held := wanted.intersection(terms.split()):
                for lookup, ids in zip(lookups, found, strict=True):
                    if lookup.lead == lead and held.issuperset(lookup.terms):
                        ids.insert(0, passage_id)
        return found

    def _fts5_query(self, lookup: Lookup) -> str:
        """Quote each term, so that none is read as an operator."""
        audience = f"{'g' if self.in_group else 'u'}{lookup.lead:d}{self.name.encode().hex()}x"
        prefixes = (audience, "") if self.has_outdated and lookup.lead else (audience,)
        return " OR ".join(" ".join(f'"{p}{term}"' for term in lookup.terms) for p in prefixes)


def _limits() -> dict[str, int]:
    return {"of_leads": _LEADS_LISTED, "of_others": _OTHERS_LISTED}


@cache
def _on_postgres(column: str) -> TextClause:
    return text(_ON_POSTGRES.format(column=column))
