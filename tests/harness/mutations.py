"""Hypothesis strategies that spoil a valid sample."""

import json
import re

from hypothesis import strategies as st

NUMBERS = ["0", "-1", "65536", "2147483648", str(2**64), "9" * 400, "9" * 5000, "1e999", "1e39", "NaN", "0.5", "٣", "²"]
WORDS = ["", " ", "\0", "\ud800", "\udcff", "\ufeff", "\u2028", "\x1b[2J", "../x", "泵", "😀", "x" * 5000]
MARKS = [*"\"'\\\t\r\n ,;:|#-.[]{}()", "\r\n", "\n\n", "[" * 2000, '{"a":' * 2000]
_SIZES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\xff\xff", b"\0\0", b"\x10\x10"]

# As JSON text, since Python could not write some of them.
_VALUES = [*(number for number in NUMBERS if number.isascii()), *map(json.dumps, WORDS), "null", "true", "[]", "{}"]
_VALUES += ["[[]]", "[null]", "[0, 1]", '{"a": 1}', *("[" * depth + "]" * depth for depth in (70, 300, 2000))]


def _edited(draw, content, pieces):
    for _ in range(draw(st.integers(1, 3))):
        # Hypothesis favours small integers, and would seldom leave the first bytes.
        start, other = (draw(st.randoms(use_true_random=True)).randint(0, len(content)) for _ in range(2))
        piece, length = draw(pieces), draw(st.integers(1, 40))
        content = draw(
            st.sampled_from(
                [
                    content[:start] + piece + content[start + len(piece) :],
                    content[:start] + piece + content[start:],
                    content[:start] + content[start + length :],
                    content[:start] + content[other : other + length] + content[start:],
                    content[:start],
                ]
            )
        )
    return content


@st.composite
def damaged(draw, sample):
    """Bytes that are overwritten, inserted, lost, spliced or cut short. Some overwrite a size with a lie."""
    return _edited(draw, sample, st.binary(min_size=1, max_size=1) | st.sampled_from(_SIZES))


@st.composite
def mistyped(draw, sample, extras=()):
    """Text with odd pieces in any place, or in place of its words and numbers."""
    pieces = st.sampled_from([*extras, *MARKS, *NUMBERS, *WORDS])
    if draw(st.booleans()):
        return _edited(draw, sample, pieces)
    parts = re.split(r"(\w+)", sample)
    for place in draw(st.lists(st.sampled_from(range(1, len(parts), 2)), min_size=1, max_size=3)):
        parts[place] = draw(pieces)
    return "".join(parts)


@st.composite
def restructured(draw, sample, extras=()):
    """JSON text, which is YAML too, with one value or key replaced or one entry left out."""
    document = [json.loads(json.dumps(sample))]
    parent, key = draw(st.sampled_from(list(_entries(document))))
    change = draw(st.sampled_from(["value", "value", "value", "key", "drop"]))
    if change == "drop":
        del parent[key]
    elif change == "key" and isinstance(parent, dict):
        parent[draw(st.sampled_from(WORDS))] = parent.pop(key)
    else:
        parent[key] = "<here>"
    return json.dumps(document)[1:-1].replace('"<here>"', draw(st.sampled_from([*extras, *_VALUES])))


def _entries(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _entries(parent[key])


def encoded(text):
    return text.encode(errors="surrogatepass")


def spoilt_text(sample, extras=()):
    return mistyped(sample, extras).map(encoded) | damaged(sample.encode())


def spoilt_json(sample, extras=()):
    return restructured(sample, extras).map(encoded) | spoilt_text(json.dumps(sample), extras)
