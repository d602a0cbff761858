"""For the tests of what earlier releases stored."""

import sqlite3
from contextlib import closing

import pytest


def holds(found, recorded):
    """Later releases may add keys."""
    if isinstance(recorded, dict):
        return all(holds(found[key], value) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(holds, found, recorded))
    return found == (pytest.approx(recorded, abs=1e-4) if isinstance(recorded, float) else recorded)


def readmit(cloud, edge):
    """The release's keys are not kept, so the edge gets a new credential for its old membership. Stops the cloud."""
    cloud.enrol("new").write(edge / "edge.profile")
    cloud.kill()
    with closing(sqlite3.connect(cloud.state / "cloud.db")) as database, database:
        ((token,),) = database.execute("DELETE FROM members WHERE name = 'new' RETURNING token_sha256").fetchall()
        database.execute("UPDATE members SET token_sha256 = ? WHERE name = ?", [token, edge.name])
