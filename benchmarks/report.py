"""Results as a Markdown table and a chart."""

import html
import statistics

from benchmarks import workloads

_PEERS = ("onnxruntime", "openvino")


def _ours_and_best(result, figure):
    """anyshape's figure and the better peer's, or None if either is missing."""
    engines = result["engines"]
    peers = [engines[name][figure] for name in _PEERS if figure in engines.get(name, {})]
    return (engines["anyshape"][figure], min(peers)) if peers and figure in engines.get("anyshape", {}) else None


def ratio(result):
    pair = _ours_and_best(result, "seconds")
    return pair and pair[1] / pair[0]


def paired(result, engine):
    """An engine's time over anyshape's within each round. Two lowest times may be from when the machine differed."""
    theirs, ours = (result["engines"].get(name, {}).get("rounds") for name in (engine, "anyshape"))
    return f"{statistics.median(x / y for x, y in zip(theirs, ours, strict=True)):.2f}x" if theirs and ours else ""


def pairs(results, engines):
    """A table of `paired` ratios."""
    others = [name for name in engines if name != "anyshape"]
    rows = [f"| {name} | {' | '.join(paired(result, e) for e in others)} |" for name, result in results.items()]
    return "\n".join(["", f"| Round by round | {' | '.join(others)} |", f"|---|{'--:|' * len(others)}", *rows])


def header(engines):
    titles = [
        "Workload",
        *(f"{name}, ms" for name in engines),
        "Ratio",
        "Two threads",
        "Start-up, ms",
        "Peak memory, MB",
        "Compile, s",
    ]
    return f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}"


def _milliseconds(seconds):
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def row(workload, result):
    cells = [workload, *(e.get("failure") or _milliseconds(e["seconds"]) for e in result["engines"].values())]
    cells.append(f"**{ratio(result):.2f}x**" if ratio(result) else "")
    cells.append(paired(result, "one-thread"))
    for figure, unit in (("start_up", 1e-3), ("peak_bytes", 1e6)):
        cells.append(" / ".join(f"{x / unit:.0f}" for x in _ours_and_best(result, figure) or ()))
    cells.append(f"{result['compile_seconds']:.1f}" if result["compile_seconds"] else "")
    return f"| {' | '.join(cells)} |"


def summary(results):
    lines = [""]
    for group, members in workloads.GROUPS.items():
        ratios = [r for name in members if name in results and (r := ratio(results[name]))]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            lines.append(
                f"{group}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x, of {len(ratios)} / {len(members)}"
            )
    return "\n".join(lines)


def chart(results):
    """A bar for each ratio, with a line where the faster peer is."""
    ratios = {name: r for name, result in results.items() if (r := ratio(result))}
    left, step, scale = 180, 20, 420 / max([1, *ratios.values()])
    height = step * (len(ratios) + 2)
    parts = [f'<rect width="660" height="{height}" fill="white"/>']
    for i, (name, r) in enumerate(ratios.items()):
        y, colour = step * (i + 1) + 6, "#2b7bba" if r >= 1 else "#d1603d"
        parts += [
            f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{r * scale:.0f}" height="14" fill="{colour}"/>',
            f'<text x="{left + max(r, 1) * scale + 5:.0f}" y="{y + 11}">{r:.2f}x</text>',
        ]
    parts.append(f'<path d="M{left + scale:.0f} {step}V{height - 8}" stroke="black"/>')
    parts.append(f'<text x="{left + scale:.0f}" y="14" text-anchor="middle">the faster peer</text>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
