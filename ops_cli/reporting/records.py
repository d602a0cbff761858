"""Reads a local run's job from its cloud's records, whether or not that cloud is running."""

import asyncio
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from shared import archive, limits
from shared.errors import BadInput
from shared.wire.documents import Document, classes_document, summary_document


def read_records(state: Path) -> tuple[Document, Document]:
    """The job's summary and its classes. From a copy, as opening the records would migrate them."""
    from cloud_service.cloud import Cloud
    from cloud_service.reports.classes import describe_classes
    from cloud_service.rpc import views
    from cloud_service.store.store import DATABASE, Store

    with tempfile.TemporaryDirectory() as scratch:
        with archive.snapshot(state / DATABASE, Path(scratch)) as records:
            shutil.copyfile(records.name, Path(scratch, DATABASE))
        with closing(Store(Path(scratch))) as store:
            cloud, jobs = Cloud(store), store.jobs.all()
            if not jobs:
                raise BadInput(f"the run in {state.parent.parent} has not begun")
            job = jobs[-1]  # any before it is the model that it starts from
            rounds = [
                views.round_view(cloud, job, done) for done in store.history.rounds(job.id, after=0, most=limits.ROUNDS)
            ]
            classes = asyncio.run(describe_classes(store, job, vectors=True))
            return summary_document(views.job_view(cloud, job), rounds), classes_document(classes)
