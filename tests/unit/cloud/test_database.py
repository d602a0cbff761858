import pytest

from cloud_service.store import database
from shared.errors import BadInput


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
