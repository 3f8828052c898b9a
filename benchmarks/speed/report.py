"""The figures as Markdown tables and as a plot."""

from statistics import median

from rounds import Row, short, table

_ON_POSTGRES = "Memspool on PostgreSQL"
_PLOTTED = ("Memspool", "Celery", "huey", "DBOS", _ON_POSTGRES, "Procrastinate")
_LISTED = (
    *_PLOTTED,
    "Procrastinate, in order",
    "Memspool, 50 turns a write",
    "Memspool to HTTP",
    "httpx",
    "commit",
)
_COLUMNS = {
    "ms": "To enqueue, median ms",
    "/s": "Delivered a second",
    "indexed /s": "The same, and indexed",
    "enqueue CPU": "CPU ms to enqueue",
    "drain CPU": "CPU ms to drain",
    "CPU": "CPU ms in all",
}


def _ratio(label, unit, ours, theirs, target=""):
    return Row(label, f"{ours} {unit}", f"{theirs} {unit}", target)


def _beside(peer):
    return (
        _ratio(f"On PostgreSQL, `sync_turn`, of {peer}", "ms", _ON_POSTGRES, peer, "below 1"),
        _ratio(f"On PostgreSQL, draining, of {peer}", "/s", _ON_POSTGRES, peer, "above 1"),
        _ratio(f"On PostgreSQL, a turn's whole CPU time, of {peer}", "CPU", _ON_POSTGRES, peer),
    )


_ROWS = (
    _ratio("`sync_turn`, of Celery's send", "ms", "Memspool", "Celery", "at most 0.7"),
    _ratio("`sync_turn`, in bare commits", "ms", "Memspool", "commit", "at most 3"),
    _ratio("Draining, of huey's rate", "/s", "Memspool", "huey", "at least 1"),
    _ratio("Draining, of Celery's rate", "/s", "Memspool", "Celery", "at least 3"),
    Row("Draining and indexing, of huey's rate", "Memspool indexed /s", "huey /s"),
    _ratio("Draining over HTTP, of httpx's", "/s", "Memspool to HTTP", "httpx", "at least 0.5"),
    _ratio("A turn's whole CPU time, of Celery's", "CPU", "Memspool", "Celery"),
    _ratio("A turn's whole CPU time, of huey's", "CPU", "Memspool", "huey"),
    *_beside("Procrastinate"),
    *_beside("Procrastinate, in order"),
    _ratio("`sync_turn`, with a long transcript", "ms", "long", "short", "at most 3"),
    _ratio("`sync_turn`, in a full journal", "ms", "full", "empty", "at most 1.5"),
)


def tables(rounds):
    """Give each queue's medians, and then the median and the range of each round's own ratios."""
    lines = [f"| | {' | '.join(_COLUMNS.values())} |", "|---" * (len(_COLUMNS) + 1) + "|"]
    for name in _LISTED:
        columns = [Row(name, f"{name} {unit}").values(rounds) for unit in _COLUMNS]
        if any(columns):
            cells = (short(median(values)) if values else "" for values in columns)
            lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", table(_ROWS, rounds)])


def plot(rounds, path):
    from matplotlib.figure import Figure

    names = [name for name in _PLOTTED if f"{name} CPU" in rounds[0]]
    colours = ["#2b6cb0" if name.startswith("Memspool") else "#a0aec0" for name in names]
    panels = {
        "ms": "Milliseconds to enqueue",
        "/s": "Turns drained a second",
        "CPU": "CPU milliseconds for both",
    }
    figure = Figure(figsize=(9, 2.6), dpi=110, layout="constrained")
    for axes, (unit, title) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        values = [median(figures[f"{name} {unit}"] for figures in rounds) for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), fmt=short, padding=3)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(values) * 1.25), ylim=(len(names) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)
