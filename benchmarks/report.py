"""The table and the chart of compare.py."""

from dataclasses import dataclass
from statistics import geometric_mean, median

from matplotlib.figure import Figure

TITLES = {"sklearn": "scikit-learn", "adelie_tight": "adelie, tight"}


@dataclass(frozen=True)
class Entry:
    """One solver's attempt. `fault` says why its time does not count."""

    seconds: float | None = None
    kkt: float | None = None
    fault: str = ""

    def __str__(self):
        if self.seconds is None:
            return self.fault
        milliseconds = 1000 * self.seconds
        time = f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.1f}"
        return f"{time} ({self.fault or format(self.kkt, '.0e')})"


@dataclass(frozen=True)
class Race:
    label: str
    shape: tuple[int, int]
    entries: dict[str, Entry]

    def verdict(self):
        """Return the fastest peer and its time over penreg's, or None if either has no time that counts."""
        times = {name: entry.seconds for name, entry in self.entries.items() if not entry.fault}
        own = times.pop("penreg", None)
        if own is None or not times:
            return None
        fastest = min(times, key=times.get)
        return TITLES.get(fastest, fastest), times[fastest] / own


def table(races, solvers, own_tolerance, peer_tolerance):
    solvers = [name for name in solvers if any(name in race.entries for race in races)]
    rows = [["Problem", "Size", "Speed-up", *(TITLES.get(name, name) for name in solvers)]]
    rows.append(["---", *["--:"] * (2 + len(solvers))])
    for race in races:
        verdict = race.verdict()
        cells = [str(race.entries.get(name, "")) for name in solvers]
        rows.append(
            [
                race.label,
                "{:,} x {:,}".format(*race.shape),
                f"**{verdict[1]:.1f}x**" if verdict else "none",
                *cells,
            ]
        )
    note = (
        "Times are milliseconds for 100 lambdas, with the worst KKT residual in brackets. The speed-up is "
        "the time of the fastest peer over penreg's. A time counts if the path is whole and its residual "
        f"is at most {own_tolerance:g} for penreg, or {peer_tolerance:g} for a peer. An empty cell was not "
        "run."
    )
    if ratios := [verdict[1] for race in races if (verdict := race.verdict())]:
        note += (
            f" Over the {len(ratios)} of {len(races)} problems that have a speed-up, its geometric mean is "
            f"{geometric_mean(ratios):.1f}x, the median {median(ratios):.1f}x and the lowest "
            f"{min(ratios):.1f}x."
        )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", note, ""])


def chart(races):
    figure = Figure(figsize=(7.5, 1.2 + 0.27 * len(races)), layout="constrained")
    ax, ratios = figure.subplots(), [1.0]
    for row, race in enumerate(races):
        peer, ratio = race.verdict() or (None, 1.0)
        ratios.append(ratio)
        ax.barh(row, ratio - 1, left=1, height=0.7, color="#2b6cb0" if ratio >= 1 else "#c05621")
        text = f"{ratio:.1f}x {peer}" if peer else "no pair of answers counts"
        ax.annotate(text, (max(ratio, 1), row), (4, 0), textcoords="offset points", va="center", size=9)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="Time of the fastest peer over penreg's", ylim=(len(races) - 0.4, -0.6))
    ticks = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    ax.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    ax.set_xlim(0.9 * min(ratios), max(ratios) * (2 * max(ratios) / min(ratios)) ** 0.3)
    ax.set_yticks(range(len(races)), [race.label for race in races])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    return figure
