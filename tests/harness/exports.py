"""Writes known readings as some logger, historian or spreadsheet in some country would export them."""

import csv
import datetime
import io
import random
from dataclasses import dataclass

from babel.dates import format_datetime


def _localised(pattern, language):
    return lambda time: format_datetime(time, pattern, locale=language)


def _since(origin, unit, spelling):
    return lambda time: spelling.format((time - origin).total_seconds() / unit)


START = datetime.datetime(2026, 2, 28, 23, 57)
_UNIX, _EXCEL = datetime.datetime(1970, 1, 1), datetime.datetime(1899, 12, 30)
_PATTERNS = (
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%dT%H:%M:%S+08:00",
    "%Y/%m/%d\0%H:%M:%S",
    "%d.%m.%Y %H:%M:%S,000",
    "%d.%m.%y\0%H:%M:%S",
    "%d.%m.%y\0%H.%M.%S",
    "%H:%M:%S\0%d/%m/%Y",
    "%d/%m/%Y %H.%M.%S",
    "%m/%d/%y %I:%M:%S %p",
    "%y-%m-%d %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%B %d, %Y %I:%M:%S %p",
    "%H:%M:%S %d.%m.%Y",
    "%Y年%m月%d日 %H时%M分%S秒",
    "%Y년 %m월 %d일 %H시 %M분 %S초",
    "%Y-%m-%d_%H-%M-%S",
    "%Y%m%d_%H%M%S",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y\0%m\0%d\0%H\0%M\0%S",
    "%H:%M:%S",
    "%H.%M.%S",
    "%Hh%Mm%Ss",
    "%I:%M:%S %p",
)
TIMES = {
    **{
        pattern: lambda time, pattern=pattern: "\0".join(map(time.strftime, pattern.split("\0")))
        for pattern in _PATTERNS
    },
    "German": _localised("EEEE, d. MMMM y HH:mm:ss", "de"),
    "French": _localised("d MMM y HH:mm:ss", "fr"),
    "Spanish": _localised("d 'de' MMMM 'de' y H:mm:ss", "es"),
    "Russian": _localised("d MMM y HH:mm:ss", "ru"),
    "Chinese": _localised("y/M/d ah:mm:ss", "zh"),
    "Korean": _localised("y. M. d. a h:mm:ss", "ko"),
    "epoch": _since(_UNIX, 1, "{:.0f}"),
    "epoch in milliseconds": _since(_UNIX, 0.001, "{:.0f}"),
    "serial days": _since(_EXCEL, 86400, "{:.8f}"),
    "elapsed": None,
}
"""How a time is spelt. A NUL parts cells."""

_TIME_HEADINGS = ("Time", "t_stamp", "Datum", "采集时间", "Aika", "X", "")
_NAMES = (
    ("Pressure", "Flow", "Temp (°C)"),
    ("压力", "流量", "温度"),
    ("Öldruck", "Füllstand", "Drehzahl"),
    ("A", "B", "C"),
)
_MACHINES = (("P1", "P2", "P3"), ("一号泵", "二号泵", "三号泵"), ("1", "2", "3"), ("101", "102", "205"))
_TOTALS = ("Total", "Yhteensä", "合計", "Ø", "")
_PREAMBLES = (
    [],
    [["Line 3, March; all shifts"]],
    [["Device", "DL-200"], ["Serial", "40112"], ["Started", "2026-02-28 23:57:00"], ["Channels", "3"], []],
    [["# exported by HMI 2"], []],
)
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")


@dataclass
class Export:
    content: bytes
    columns: list[str]
    series: list[list[list[float]]]
    """The readings that were written, as [machine][column][row]."""
    choices: dict
    """For the message of a test that fails."""


def _signal(draw, rows, level):
    kind = draw.choice(("noise", "noise", "wave", "walk", "rising", "falling", "whole", "constant"))
    steps = {
        "noise": lambda row: draw.gauss(0, 1),
        "wave": lambda row: (row % 7 - 3) * 0.75,
        "walk": lambda row: 0.01 * row * row / rows + draw.gauss(0, 0.2),
        "rising": lambda row: row * 0.5,
        "falling": lambda row: -row * 0.25,
        "whole": lambda row: draw.randint(0, 5),
        "constant": lambda row: 0,
    }
    return [round(level + steps[kind](row), 2) for row in range(rows)]


def export(seed):
    draw = random.Random(seed)
    choices = {}

    def choose(name, options):
        choices[name] = draw.choice(list(options))
        return choices[name]

    layout = choose("layout", ("wide", "wide", "wide", "untimed", "interleaved", "stacked", "long", "own times"))
    length, step = choose("rows", (6, 11, 40, 300)), choose("step", (1, 10, 60, 900))
    names = list(choose("names", _NAMES)[: choose("columns", (1, 2, 3))])
    machines = choose("machines", _MACHINES)[: draw.randint(2, 3)] if layout in ("interleaved", "stacked") else [""]
    series = [[_signal(draw, length, draw.choice((0, 20, 45, 4000))) for _ in names] for _ in machines]
    spell = TIMES[choose("time", TIMES)] or _since(START, 1, "{:.1f}")
    times = [spell(START + datetime.timedelta(seconds=row * step)).split("\0") for row in range(length)]
    time_headings = [choose("time heading", _TIME_HEADINGS) + "'" * n for n in range(len(times[0]))]

    if layout == "long":
        head = [*time_headings, *choose("long", (("Tag", "Value"), ("Kenne", "Lukema"), ("位号", "数值"))), "Q"]
        cells = [(row, column) for row in range(length) for column in range(len(names))]
        cells.sort(key=(lambda cell: cell[1]) if choose("by tag", (False, True)) else None)
        body = [[*times[row], names[column], series[0][column][row], "192"] for row, column in cells]
    elif layout == "own times":
        head = [cell for name in names for cell in (*time_headings, name)]
        body = [[cell for values in series[0] for cell in (*times[row], values[row])] for row in range(length)]
    else:
        cells = [(row, machine) for row in range(length) for machine in range(len(machines))]
        cells.sort(key=(lambda cell: cell[1]) if layout == "stacked" else None)
        parts = [(names, [[values[row] for values in series[machine]] for row, machine in cells])]
        if layout != "untimed":
            parts.append((time_headings, [times[row] for row, _ in cells]))
        if len(machines) > 1:
            parts.append((["Unit"], [[machines[machine]] for _, machine in cells]))
        if other := choose("other column", (None, None, "sensor", "state", "batch")):
            sensor = _signal(draw, len(cells), 70)
            spelt = {
                "sensor": sensor.__getitem__,
                "state": lambda n: "run" if n > 3 else "idle",
                "batch": lambda n: "B-7",
            }
            parts.append((["Other"], [[spelt[other](n)] for n in range(len(cells))]))
        parts.insert(0, parts.pop(min(1, len(parts) - 1))) if choose(
            "time first", (True, True, False)
        ) else draw.shuffle(parts)
        head = [heading for headings, _ in parts for heading in headings]
        body = [[cell for _, rows in parts for cell in rows[n]] for n in range(len(cells))]

    order = choose(
        "order", ("oldest",) if layout == "untimed" else ("oldest", "oldest", "newest", "newest", "shuffled")
    )
    if order == "newest":
        body.reverse()
    elif order == "shuffled":
        draw.shuffle(body)
    above = [["bar" if heading in names else "" for heading in head]] * choose("units", (0, 1))
    if layout == "wide" and head[0] not in names and choose("settings", (False, False, True)):
        above.insert(0, ["Probe factor", *(10.0 if heading in names else "" for heading in head[1:])])
    below = []
    if layout in ("wide", "untimed") and (label := choose("total", (None, None, *_TOTALS))) is not None:
        sums = [round(sum(series[0][names.index(name)]), 2) if name in names else "" for name in head]
        # Without a time, a sum that lies among the readings cannot be told from one.
        if layout == "wide" or all(abs(sum(values)) > 2 * max(map(abs, values)) for values in series[0]):
            below = [[]] * draw.randint(0, 1) + [[sums[0] if head[0] in names else label, *sums[1:]]]

    separator, mark = choose("separator", ((",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", "."), (";", ".")))

    def cell(value):
        is_number = isinstance(value, float | int) or value.replace(".", "", 1).isdigit()
        return str(value).replace(".", mark) if is_number else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=choose("line end", ("\n", "\r\n")))
    writer.writerows(map(cell, row) for row in (*choose("preamble", _PREAMBLES), head, *above, *body, *below))
    return Export(text.getvalue().encode(choose("encoding", _ENCODINGS)), names, series, choices)
