"""A plant's lists of terms, such as its parts and its fault codes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """One row of a list."""

    text: str
    type: str = ""
    """The entity type, as the job spells it. Empty in a list that only gives preferred names."""
    preferred: str = ""
    """The name that it is to be counted under. Empty if that is `text` itself."""
