"""A toy input kind whose files, such as `A=1 A=2 B=7`, can hold machines, warnings and marks for no reading."""

from tests.harness.plugins import installed_here

LEARNER = {"name": "prototypes", "encoder": "levels"}
PLUGIN = """
import numpy as np
from torch import nn

from edge_service.inputs.kinds import Content, Findings, InputKind, Part
from protofed.errors import BadInput
from protofed.job.settings import Settings

class Levels(InputKind):
    name, suffixes = "levels", (".level",)

    def content(self, path):
        parts, notes = [], []
        for row, word in enumerate(path.read_text().split(), 1):
            machine, _, level = word.rpartition("=")
            if level.startswith("-"):
                notes.append(f"{path}: a negative level is left out")
            elif level[0].isdigit():
                parts.append(Part(np.float32([level]), {"first_row": row, "last_row": row}, series=machine))
            elif level not in self.rules.no_reading:
                raise BadInput(f"{path}, row {row}: {level!r} is no level")
        return Content(parts, notes=notes)

    def check(self, path):
        return Findings(path.read_text(), notes=self.content(path).notes)

    def shown(self, path):
        return [{"levels": np.append([part.source for part in self.content(path).parts], np.nan)}]

class Encoder:
    Settings = Settings
    input_kind = Levels

    def __init__(self, settings, host):
        pass

    def prepare(self, source):
        return source

    def build(self):
        network = nn.Linear(1, 1, bias=False)
        nn.init.ones_(network.weight)
        return network

class Patient:
    input_kind = Levels

    class Settings(Settings):
        min_samples: int = 7
"""


def installed_levels(folder):
    """The encoder `levels`, and the learner `patient`, which has settings and nothing else."""
    return installed_here(folder, PLUGIN, encoder="levels = Encoder", learner="patient = Patient")
