"""One name for one class, however the sites spell it."""

from collections.abc import Iterable

from shared.job.operation import ClassRules
from shared.names import folded


class ClassNames:
    """Applies a job's class rules. A class keeps the rules' spelling, or else the first that was seen."""

    def __init__(self, rules: ClassRules | None = None, known: Iterable[str] = ()) -> None:
        rules = rules or ClassRules()
        self._same = {folded(name): target for name, target in rules.same.items()}
        self._retired = set(map(folded, rules.retired))
        self._spellings: dict[str, str] = {}
        for name in (*sorted(rules.same.values()), *known):
            self._spellings.setdefault(folded(name), name.strip())

    def __call__(self, name: str) -> str | None:
        """The federation's name for the class that a site calls `name`. None if it is retired."""
        target = self._same.get(folded(name), name)
        if folded(name) in self._retired or folded(target) in self._retired:
            return None
        return self._spellings.setdefault(folded(target), target.strip())
