"""The cloud's state folder, opened."""

from contextlib import AbstractContextManager
from pathlib import Path

from cloud_service.store import database
from cloud_service.store.answers import Answers
from cloud_service.store.files import JobFiles
from cloud_service.store.history import History
from cloud_service.store.jobs import Jobs
from cloud_service.store.members import Members
from cloud_service.store.standing import Standing


class Store:
    """Use the records from one thread only. With nothing awaited in between, a check and a write are then atomic."""

    def __init__(self, folder: Path) -> None:
        self._connection = database.connect(folder / "cloud.db")
        self.members = Members(self._connection)
        self.jobs = Jobs(self._connection)
        self.standing = Standing(self._connection)
        self.answers = Answers(self._connection)
        self.history = History(self._connection)
        self.files = JobFiles(folder / "jobs")

    def transaction(self) -> AbstractContextManager[None]:
        return database.transaction(self._connection)

    def close(self) -> None:
        self._connection.close()
