"""The stored results, and the table and the chart that docs/benchmarks.md makes of them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.figures import Figure
from harness_client.cli.charts import Bar, chart

RESULTS = Path(__file__).with_name("results.json")
HEADER = "| Measure | Result | Target | |\n|---|---|---|---|"
_LONGEST_BAR = 3


class Suite(Struct):
    """The figures of one benchmark, and where and when they were measured."""

    machine: str
    date: str
    figures: list[Figure]


def load() -> dict[str, Suite]:
    return msgspec.json.decode(RESULTS.read_bytes(), type=dict[str, Suite])


def save(suites: dict[str, Suite]) -> None:
    RESULTS.write_bytes(msgspec.json.format(msgspec.json.encode(suites)) + b"\n")


def table(suites: dict[str, Suite]) -> str:
    """Make the table of all figures, under the machines and dates that they come from."""
    settings: dict[str, list[str]] = {}
    for name, suite in suites.items():
        settings.setdefault(f"{suite.machine}, on {suite.date}", []).append(name)
    where = [
        f"{setting}: {', '.join(names)}." if len(settings) > 1 else f"{setting}."
        for setting, names in settings.items()
    ]
    rows = (figure.row() for suite in suites.values() for figure in suite.figures)
    return "\n".join([*where, "", HEADER, *rows])


def margins(suites: dict[str, Suite]) -> str:
    """Draw each figure's margin over its target, as SVG."""
    bars = [
        Bar(
            figure.measure.replace("`", ""),
            {"met" if figure.is_met else "missed": min(figure.margin, _LONGEST_BAR)},
            f"{figure.result}, for {figure.target}",
            mark=1,
        )
        for suite in suites.values()
        for figure in suite.figures
        if figure.target
    ]
    colours = {"met": "#6cc08b", "missed": "#cf4436"}
    return chart(
        "Margin over each target: the line is the target, and longer is better", bars, colours, _LONGEST_BAR
    )
