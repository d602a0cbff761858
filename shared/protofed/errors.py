"""The failures that protofed explains in a sentence. Any other exception is a bug."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ProtofedError(Exception):
    """Its message names the thing, the cause and, where there is one, the next step."""


class BadInput(ProtofedError):
    """What was given is wrong, and would be wrong again."""


class NotFound(BadInput):
    """Nothing has that name."""


class AlreadyExists(BadInput):
    """Something else has that name."""


class Refused(BadInput):
    """An edge's answer fails the checks."""


class WrongState(ProtofedError):
    """The job is not where the call needs it to be."""


class Corrupt(WrongState):
    """A stored file is missing, or does not match its hash."""


class Unauthenticated(ProtofedError):
    """The credential is missing, unknown or revoked."""


class Forbidden(ProtofedError):
    """The credential's role, or the invite, does not allow the call."""


class Fenced(ProtofedError):
    """A newer session of the same edge has replaced this one."""


class Transient(ProtofedError):
    """The same call may well succeed later."""


class Unreachable(Transient):
    """No answer came from the cloud."""


class Busy(Transient):
    """The cloud cannot take this now."""


class Damaged(Transient):
    """A transfer does not match its hash."""


@contextmanager
def refusing() -> Iterator[None]:
    """Turn BadInput into Refused, around the checks of an edge's answer."""
    try:
        yield
    except BadInput as error:
        raise Refused(str(error)) from None


def pass_on_interrupt(error: Exception) -> None:
    """Raise the interrupt that `error` hides, if any: cleaning up after one can fail, as `shutil.rmtree` may."""
    earlier: BaseException | None = error
    while earlier := earlier and earlier.__context__:
        if isinstance(earlier, KeyboardInterrupt):
            raise earlier


def cause_of(error: Exception) -> str:
    """The error as part of a message. A bug gets its type too, without which its text may mean little."""
    return str(error) if isinstance(error, ProtofedError) else f"{type(error).__name__}: {error}"


def first_line(error: Exception) -> str:
    """A library's error as part of a message: without the lines of advice that often follow its first."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likeliest choice, or all of them."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    if close := difflib.get_close_matches(wrong.lower(), known, n=1):
        return f"did you mean {known[close[0]]!r}?"
    return f"expected one of: {', '.join(known.values())}" if known else "there are none"
