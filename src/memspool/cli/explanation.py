"""Shows how recall understood a message, and what became of each candidate."""

import textwrap
from collections import Counter
from typing import Any

from rich.table import Table

from memspool.cli.terminal import console, local_time, plain, say
from memspool.client.prefetch import Ranked
from memspool.client.search import as_results
from memspool.ingest.runtime import Runtime
from memspool.recall.candidates import Remembered

_CUT_ROWS = 25
_TEXT_CHARS = 120


def explain(runtime: Runtime, ranked: Ranked) -> dict[str, Any]:
    """Describe the query and every candidate, best first, as `recall --explain --json` prints."""
    query, period = ranked.query, ranked.query.period
    candidates = [
        {
            **result,
            "words": round(each.words, 3),
            "coverage": round(each.coverage, 3),
            "meaning": None if each.meaning is None else round(each.meaning, 3),
            "found_in": each.item.source if isinstance(each.item, Remembered) else "journal",
            "verdict": each.verdict,
        }
        for each, result in zip(
            ranked.candidates, as_results(runtime, ranked.candidates), strict=True
        )
    ]
    time = period and {"phrase": period.phrase, "since": period.start, "until": period.end}
    understood = {"terms": list(query.weights), "time": time, "by_meaning": ranked.by_meaning}
    return {"query": understood, "candidates": candidates}


def show(explanation: dict[str, Any]) -> None:
    """Print an explanation: all that was shown, and the best of what was cut."""
    query, candidates = explanation["query"], explanation["candidates"]
    say(f"Terms:   {' '.join(query['terms']) or 'none'}")
    if time := query["time"]:
        span = f"{local_time(time['since'])} to {local_time(time['until'])}"
        say(f"Time:    {time['phrase']}, {span}")
    else:
        say("Time:    any")
    if query["by_meaning"]:
        say("Meaning: used")
    elif query["terms"]:
        say("Meaning: not used, so words alone answered; see `memspool status`")
    else:
        say("Meaning: not used, as the message names no subject")
    if not candidates:
        say("No candidate was found.")
        return
    table = Table("Score", "Words", "Coverage", "Meaning", "Verdict", "Text", box=None)
    table.pad_edge, table.columns[-1].overflow = False, "fold"
    for column in table.columns[:-1]:
        column.no_wrap = True
    cut = 0
    left_out: Counter[str] = Counter()
    for each in candidates:
        is_shown = each["verdict"] == "shown"
        cut += not is_shown
        if is_shown or cut <= _CUT_ROWS:
            table.add_row(*map(plain, _cells(each)), style="" if is_shown else "dim")
        else:
            left_out[each["verdict"]] += 1
    say("")
    console.print(table, soft_wrap=False)
    if left_out:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in left_out.items())
        say(f"There are {left_out.total()} more, which --json lists ({counts}).")


def _cells(candidate: dict[str, Any]) -> list[str]:
    scores = [candidate[name] for name in ("score", "words", "coverage", "meaning")]
    source = candidate["speaker"] or candidate["source"].title()
    if candidate["source"] == "provider":
        source += f" ({candidate['found_in']})"
    text = " ".join(f"{source}: {candidate['text']}".split())
    return [
        *("" if score is None else f"{score:.2f}" for score in scores),
        candidate["verdict"],
        textwrap.wrap(text, _TEXT_CHARS, max_lines=1, placeholder=" …")[0],
    ]
