"""The speed ratios as an SVG bar chart: a panel for prompts and one for generation."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from .engines import BASELINE
from .results import RATES, Result

LABELS_WIDTH, PANEL_WIDTH, GAP, TOP, LINE = 260, 260, 50, 84, 22
COLOURS = {"prompt": "#2b6cb0", "generation": "#2f855a"}


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(content)}</text>'


def panel(results: Sequence[Result], figure: str, left: int, longest: int) -> Iterator[str]:
    unit, bottom = PANEL_WIDTH / longest, TOP + LINE * len(results)
    yield text(left, TOP - 10, figure.capitalize(), 'font-weight="600"')
    for tick in range(0, longest + 1, math.ceil(longest / 8)):
        yield f'<path d="M{left + tick * unit:.1f} {TOP}V{bottom}" stroke="#e2e8f0"/>'
        yield text(left + tick * unit, bottom + 16, f"{tick}x", 'text-anchor="middle" fill="#718096"')
    for index, result in enumerate(results):
        if ratio := result.ratio(figure):
            y, length = TOP + LINE * index + 4, ratio * unit
            yield f'<rect x="{left}" y="{y}" width="{length:.1f}" height="14" fill="{COLOURS[figure]}"/>'
            yield text(left + max(length, unit) + 5, y + 11, f"{ratio:.2f}x")
    yield f'<path d="M{left + unit:.1f} {TOP}V{bottom}" stroke="#1a202c" stroke-dasharray="3 3"/>'


def chart(results: Sequence[Result], machine: str) -> str:
    results = [result for result in results if any(map(result.ratio, RATES))]
    longest = math.ceil(max([1.0, *(result.ratio(figure) or 0 for result in results for figure in RATES)]))
    width, height = LABELS_WIDTH + len(RATES) * (PANEL_WIDTH + GAP), TOP + LINE * len(results) + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="12" fill="#1a202c">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(16, 26, f"Speed relative to {BASELINE} (the dashed line)", 'font-size="16" font-weight="600"'),
        text(16, 44, machine, 'fill="#718096"'),
    ]
    for index, result in enumerate(results):
        parts.append(text(LABELS_WIDTH - 10, TOP + LINE * index + 15, result.row.label, 'text-anchor="end"'))
    for index, figure in enumerate(RATES):
        parts += panel(results, figure, LABELS_WIDTH + index * (PANEL_WIDTH + GAP), longest)
    return "\n".join([*parts, "</svg>", ""])
