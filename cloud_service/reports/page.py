"""Puts a page together as one HTML file: plotly, the views, the style, and a policy that allows no more."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from string import Template

_VIEWS = ("elements.js", "charts.js", "board.js", "rounds.js", "classes.js", "faults.js", "recordings.js", "job.js")


@dataclass(frozen=True)
class Page:
    content: bytes
    policy: str
    """Its content security policy, which `content` carries too."""


def report_page(title: str, report: Mapping[str, object]) -> Page:
    return _charted_page(f"{title} · protofed", _as_element(report), ("comparison.js", "report.js"), connect="'none'")


def dashboard_page() -> Page:
    """It holds no data: the page asks for that once someone has signed in."""
    return _charted_page("protofed", _read("sign-in.html"), ("dashboard.js",), connect="'self'")


def plain_page(title: str, report: Mapping[str, object], script: str, style: str) -> Page:
    """A page without plotly. Its own `script` may use elements.js, and its `style` follows the shared one."""
    return _page(f"{title} · protofed", _as_element(report), [_read("elements.js"), script], "'none'", own_style=style)


def _as_element(report: Mapping[str, object]) -> str:
    # With no "<" in it, no text can end the element.
    data = json.dumps(report, ensure_ascii=True, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="report">{data}</script>'


def _charted_page(title: str, body: str, own_scripts: tuple[str, ...], connect: str) -> Page:
    library = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    return _page(title, body, list(map(_read, _VIEWS + own_scripts)), connect, library)


def _page(title: str, body: str, scripts: list[str], connect: str, library: str = "", own_style: str = "") -> Page:
    script, style = "\n".join(['"use strict";', *scripts]), _read("style.css") + own_style
    # The library adds an empty style element and attributes, and fills them by script. It draws heat maps as images.
    policy = (
        f"default-src 'none'; script-src {_hash(library)} {_hash(script)}; style-src {_hash(style)} {_hash('')}; "
        f"style-src-attr 'unsafe-hashes' {_hash('')}; "
        f"img-src data: blob:; connect-src {connect}; base-uri 'none'; form-action 'none'"
    )
    # It would also add a style sheet for maps, which the policy refuses, unless an element has that sheet's id.
    unwanted = re.findall(r'getElementById\("([0-9a-f]{64})"\)', library)
    content = Template(_read("page.html")).substitute(
        title=html.escape(title),
        policy=policy,
        style=style,
        body=body + "".join(f'<template id="{name}"></template>' for name in unwanted),
        library=library,
        script=script,
    )
    return Page(content.encode(errors="replace"), policy)


def _read(name: str) -> str:
    return files("cloud_service.reports").joinpath("web", name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
