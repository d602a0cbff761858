from contextlib import suppress

import pytest

from cloud_service.store import database
from protofed.errors import BadInput


def test_an_older_database_is_migrated_and_keeps_its_records(tmp_path, monkeypatch):
    database.connect(tmp_path / "db").execute("INSERT INTO invites VALUES ('hash', 'plant', 0, NULL, 0, NULL)")
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "ALTER TABLE invites ADD note DEFAULT 'new'"])
    assert tuple(database.connect(tmp_path / "db").execute("SELECT name, note FROM invites").fetchone()) == (
        "plant",
        "new",
    )


def test_a_newer_database_is_refused(tmp_path):
    database.connect(tmp_path / "db").execute("PRAGMA user_version = 999")
    with pytest.raises(BadInput, match="newer protofed"):
        database.connect(tmp_path / "db")


def test_a_cached_result_lasts_until_a_write_and_never_outlives_a_rollback(tmp_path):
    connection, reads = database.connect(tmp_path / "db"), []
    invite = "INSERT INTO invites VALUES (?, 'plant', 0, NULL, 0, NULL)"

    def count():
        reads.append(connection.execute("SELECT count(*) FROM invites").fetchone()[0])
        return reads[-1]

    cached = database.CachedQuery(connection, count)
    assert (cached(), cached(), reads) == (0, 0, [0])
    connection.execute(invite, ["first"])
    assert cached() == 1
    with suppress(KeyError), database.transaction(connection):
        connection.execute(invite, ["second"])
        assert cached() == 2
        raise KeyError
    assert cached() == 1
