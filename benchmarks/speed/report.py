"""The figures as Markdown tables and as a plot."""

from statistics import median

QUEUES = ("Memspool", "Celery", "huey", "DBOS")


def tables(rounds, once):
    """`rounds` has a dict of figures for each round. A ratio is the median of the rounds' own."""

    def usual(name):
        return median(figures[name] for figures in rounds)

    def ratio(ours, theirs):
        return [figures[ours] / figures[theirs] for figures in rounds]

    yield "| | To enqueue, median | Drained a second |\n|---|---|---|"
    for name in (*QUEUES, "Memspool, 50 turns a write", "Memspool to HTTP", "httpx", "commit"):
        enqueue = f"{usual(f'{name} ms'):.2f} ms" if f"{name} ms" in rounds[0] else ""
        rate = f"{usual(f'{name} /s'):,.0f}" if f"{name} /s" in rounds[0] else ""
        yield f"| {name} | {enqueue} | {rate} |"

    stock, (small, large) = once["stock"], once["prefetch"]
    yield "\n| Measure | Target | Measured | |\n|---|---|---|---|"
    at_most, at_least = "at most", "at least"
    for label, side, target, values in (
        ("`sync_turn`, in bare commits", at_most, 4, ratio("Memspool ms", "commit ms")),
        ("`sync_turn`, of Celery's send", at_most, 1, ratio("Memspool ms", "Celery ms")),
        ("Draining, of huey's rate", at_least, 1, ratio("Memspool /s", "huey /s")),
        ("Draining, of Celery's rate", at_least, 3, ratio("Memspool /s", "Celery /s")),
        ("Draining to HTTP, of httpx's", at_least, 0.5, ratio("Memspool to HTTP /s", "httpx /s")),
        ("`prefetch`, per cent of stock's wait", at_most, 1, [100 * small / stock]),
        ("`prefetch`, with ten times the turns", at_most, 3, [_growth(once["prefetch"])]),
        ("`sync_turn`, with a long transcript", at_most, 3, [_growth(once["transcript"])]),
        ("`sync_turn`, in a full journal", at_most, 1.5, [_growth(once["full"])]),
        ("Idle stack, MB", at_most, 150, once["idle"][:1]),
        ("Idle stack, per cent of a core", at_most, 2, once["idle"][1:]),
    ):
        value = median(values)
        spread = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
        met = value <= target if side == at_most else value >= target
        yield f"| {label} | {side} {target} | {value:.3g}{spread} | {'met' if met else 'missed'} |"
    yield f"\nprefetch: {small:.1f} ms and {large:.1f} ms; stock {stock:.0f} ms"


def _growth(times):
    small, large = times
    return large / small


def plot(rounds, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.2), dpi=110, layout="constrained")
    titles = ("Milliseconds to enqueue (less is better)", "Turns drained a second")
    for axes, title, unit, style in zip(
        figure.subplots(1, 2, sharey=True), titles, ("ms", "/s"), ("{:.2f}", "{:,.0f}"), strict=True
    ):
        values = [median(figures[f"{name} {unit}"] for figures in rounds) for name in QUEUES]
        bars = axes.barh(QUEUES, values, color=["#2b6cb0", *["#a0aec0"] * 3])
        axes.bar_label(bars, fmt=style, padding=3)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(values) * 1.15), ylim=(len(QUEUES) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)
