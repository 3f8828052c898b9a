"""Shows how recall understood a message, and what became of each candidate."""

from collections import Counter
from datetime import tzinfo
from typing import Any

from memspool.cli.terminal import console, indented, local_time, plain, say
from memspool.client.prefetch import Ranked
from memspool.client.search import as_results
from memspool.ingest.runtime import Runtime
from memspool.recall.candidates import Remembered

_CUT_SHOWN = 25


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


def show(explanation: dict[str, Any], zone: tzinfo | None) -> None:
    """Print an explanation: all that was shown, and the best of what was cut."""
    query, candidates = explanation["query"], explanation["candidates"]
    time = query["time"]
    ends = time and " to ".join(local_time(time[end], zone) for end in ("since", "until"))
    span = time and f"{time['phrase']}, {ends}"
    say(f"Terms:   {' '.join(query['terms']) or 'none'}")
    say(f"Time:    {span or 'any'}")
    say(f"Meaning: {_use_of_meaning(query)}\n")
    say("Score  Words  Coverage  Meaning  Verdict" if candidates else "No candidate was found.")
    cut = 0
    left_out: Counter[str] = Counter()
    for each in candidates:
        is_shown = each["verdict"] == "shown"
        cut += not is_shown
        if is_shown or cut <= _CUT_SHOWN:
            _show_candidate(each, "bold" if is_shown else "", zone)
        else:
            left_out[each["verdict"]] += 1
    if left_out:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in left_out.items())
        say(f"--json lists {left_out.total()} more ({counts}).")


def _use_of_meaning(query: dict[str, Any]) -> str:
    if query["by_meaning"]:
        return "used"
    if not query["terms"]:
        return "not used, as the message names no subject"
    return "not used; `memspool status` says whether a model is ready, and for which languages"


def _show_candidate(candidate: dict[str, Any], style: str, zone: tzinfo | None) -> None:
    meaning = "" if candidate["meaning"] is None else f"{candidate['meaning']:.2f}"
    scores = "{score:5.2f}  {words:5.2f}  {coverage:8.2f}".format_map(candidate)
    say(f"{scores}  {meaning:>7}  {candidate['verdict']}", style)
    source = candidate["speaker"] or candidate["source"].title()
    if candidate["source"] == "provider":
        source += f" ({candidate['found_in']})"
    day = local_time(candidate["created_at"], zone)[:10] if candidate["created_at"] else ""
    line = plain(indented(" ".join(f"{day} {source}: {candidate['text']}".split())))
    line.truncate(console.width, overflow="crop")
    console.print(line)
