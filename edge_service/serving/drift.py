"""Notices when far more of a job's inputs are unknown than was asked for, as after a change of camera."""

import math

_LEAST_TOLERATED = 0.02
_ODDS_RATIO = 3
_EVIDENCE = math.log(1e6)  # at the tolerated share, chance raises the alert less than once in a million inputs


class Drift:
    """Page's cumulative sum test on one job's inputs, in order of arrival.

    It weighs a tolerated share of unknown inputs, twice that asked for, against one at three times the odds. The alert
    is raised when the sum reaches its limit and cleared only at 0, so that a share in between does not make it flap.
    """

    def __init__(self) -> None:
        self.alert = ""
        """Worded once, when it is raised, as the cloud is told of every change."""
        self._evidence = 0.0
        self._inputs = self._unknown = 0  # since the sum last left 0

    def count(self, *, unknown: bool, false_alarms: float) -> None:
        """Add one input. `false_alarms` is the share that the job asks for."""
        tolerated = min(max(2 * false_alarms, _LEAST_TOLERATED), (1 + false_alarms) / 2)
        likelihood_ratio = (_ODDS_RATIO if unknown else 1) / (1 + (_ODDS_RATIO - 1) * tolerated)
        self._evidence = min(max(self._evidence + math.log(likelihood_ratio), 0), _EVIDENCE)
        self._inputs += 1
        self._unknown += unknown
        if not self._evidence:
            self.alert, self._inputs, self._unknown = "", 0, 0
        elif self._evidence == _EVIDENCE and not self.alert:
            self.alert = (
                f"has flagged {self._unknown} of {self._inputs} recent inputs as unknown, where the job asks for "
                f"{100 * false_alarms:g}%: look in its review folder for a new fault, or a change of camera or sensor"
            )
