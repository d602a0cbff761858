"""The cloud's state folder, opened."""

from contextlib import AbstractContextManager
from pathlib import Path

from cloud_service.store import database
from cloud_service.store.answers import Answers
from cloud_service.store.attendance import Attendance
from cloud_service.store.audit import Audit
from cloud_service.store.files import JobFiles
from cloud_service.store.history import History
from cloud_service.store.jobs import Jobs
from cloud_service.store.members import Members
from cloud_service.store.standing import Standing
from shared.errors import BadInput

DATABASE = "cloud.db"
HOLD = "backup.lock"
"""While a backup holds this lock, no file is deleted."""


class Store:
    """Use the records from one thread only. With nothing awaited in between, a check and a write are then atomic."""

    def __init__(self, folder: Path) -> None:
        path = folder / DATABASE
        if not (path.exists() and path.stat().st_size) and any(folder.glob("jobs/*/version-*")):
            # With new records, every version would be swept away as a stray.
            raise BadInput(f"{path} is missing or empty, though {folder} holds models: restore a backup")
        self.folder = folder
        self._connection = database.connect(path)
        self.members = Members(self._connection)
        self.jobs = Jobs(self._connection)
        self.standing = Standing(self._connection)
        self.answers = Answers(self._connection)
        self.attendance = Attendance(self._connection)
        self.audit = Audit(self._connection)
        self.history = History(self._connection)
        self.files = JobFiles(folder / "jobs")

    def transaction(self) -> AbstractContextManager[None]:
        return database.transaction(self._connection)

    def erasing(self) -> AbstractContextManager[None]:
        return database.erasing(self._connection)

    def close(self) -> None:
        self._connection.close()
