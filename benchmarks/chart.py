"""A bar chart of median rates, as SVG."""

from html import escape

from .report import Results, median_rate

WIDTH, LEFT, LONGEST_BAR, TOP, ROW = 760, 170, 400, 48, 28
COLOURS = {"inorder": "#1f6feb", "limit": "#d0d7de"}
PEER_COLOUR, WRONG_COLOUR = "#6e7781", "#e5958f"


def chart(results: Results) -> str:
    """The fastest comes first. A contender that got rows wrong is marked, with their number."""
    rates = {name: median_rate(runs) for name, runs in results.items()}
    height = TOP + ROW * len(rates) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img"'
        ' font-family="sans-serif" font-size="14" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="28" font-weight="bold">Events a second, draining a backlog</text>',
    ]
    for row, name in enumerate(sorted(rates, key=lambda name: -rates[name])):
        y, length = TOP + ROW * row, max(1.0, LONGEST_BAR * rates[name] / max(rates.values()))
        wrong_rows = max(run.wrong_rows for run in results[name])
        colour = WRONG_COLOUR if wrong_rows else COLOURS.get(name, PEER_COLOUR)
        note = f", {wrong_rows:,} wrong rows" if wrong_rows else ""
        title = "PostgreSQL alone" if name == "limit" else escape(name)
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{title}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{LEFT + length + 8:.1f}" y="{y + 15}">{rates[name]:,.0f}{note}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
