#!/usr/bin/env python3
"""Draw the table that race.py prints as an SVG bar chart.

chart.py < race.txt > race.svg
"""

import math
import sys

ROW, LEFT, PER_DOUBLING, LEAST, MOST = 20, 140, 64, -1, 6


def x_of(ratio: float) -> float:
    return LEFT + PER_DOUBLING * (min(max(math.log2(ratio), LEAST), MOST) - LEAST)


def chart(ratios: dict[str, float]) -> str:
    width, height = x_of(2**MOST) + 50, ROW * (len(ratios) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}" width="{width:.0f}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="16" font-weight="bold">Speed relative to XLA (logarithmic; right is faster)</text>',
    ]
    for ratio in (2.0**power for power in range(LEAST, MOST + 1)):
        x, colour = x_of(ratio), "#333" if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {ROW + 6}V{height - ROW}" stroke="{colour}"/>')
        parts.append(f'<text x="{x:.0f}" y="{height - 6}" text-anchor="middle">{ratio:g}&#215;</text>')
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, (start, end) = ROW * (row + 2), sorted([x_of(1), x_of(ratio)])
        colour = "#2a6fb0" if ratio >= 1 else "#c8502d"
        parts.append(f'<text x="{LEFT - 8}" y="{y + 3}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{start:.1f}" y="{y - 8}" width="{end - start:.1f}" height="14" fill="{colour}"/>')
        parts.append(f'<text x="{end + 5:.0f}" y="{y + 3}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    rows = [line.split() for line in sys.stdin]
    print(chart({row[0]: float(row[3]) for row in rows if len(row) == 7 and row[1][0].isdigit()}))
