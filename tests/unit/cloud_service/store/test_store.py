import pytest

from cloud_service.store import database, store


@pytest.fixture
def state(tmp_path):
    database.connect(tmp_path / "cloud.db").close()
    (tmp_path / "jobs/j").mkdir(parents=True)
    for number in range(3):
        (tmp_path / f"jobs/j/version-{number}").touch()
    return tmp_path


def test_a_file_that_an_earlier_sweep_deletes_meanwhile_is_passed_over(state):
    names = []
    for name, _ in store.backup_files(state):
        names.append(name)
        if name.endswith("version-0"):
            (state / "jobs/j/version-1").unlink()
    assert names == ["cloud.db", "jobs/j/version-0", "jobs/j/version-2"]


def test_a_key_on_a_missing_mount_fails_the_backup(state):
    (state / "ca.key").symlink_to(state / "secrets/ca.key")
    with pytest.raises(FileNotFoundError):
        list(store.backup_files(state))
