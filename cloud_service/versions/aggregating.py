"""Makes a version's files from a step's updates. `adopt` and `aggregate` run in a thread, and touch no record."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from cloud_service.aggregators.seam import Aggregate, Aggregator, Pooling, Update, Weight
from cloud_service.store.answers import Answer
from cloud_service.store.files import JobFiles
from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from shared import page_cache
from shared.errors import ProtofedError
from shared.job import plugins
from shared.job.class_names import ClassNames
from shared.job.spec import JobSpec
from shared.model.differences import unpacked
from shared.model.prototypes import check_prototypes, merge
from shared.model.tensor_file import FileDigest, TensorFile
from shared.model.tensors import Tensors
from shared.model.version import Version
from shared.rounds import UpdateHeader

Updates = Sequence[Answer[UpdateHeader]]


@dataclass(frozen=True)
class Built:
    version: Version
    weights: Sequence[Weight] = ()
    state: FileDigest | None = None


@dataclass(frozen=True)
class Succession:
    """How an update relates to what the cloud holds of its edge, as in `Update`."""

    corrected: Collection[str] | None = None
    replaces: Collection[str] = ()
    base_passed: bool = True


def pools(spec: JobSpec) -> bool:
    return issubclass(plugins.find("aggregator", spec.aggregator).load(), Pooling)


def leaving(store: Store, job: Job, updates: Updates) -> set[str]:
    """The edges whose totals go: those withdrawn, and those whose share of a scenario another edge now sends."""
    replaced = set()
    if not job.spec.standing and pools(job.spec):
        senders = {update.share: update.edge for update in updates}
        replaced = {
            edge for edge, share in store.history.last_shares(job.id).items() if senders.get(share, edge) != edge
        }
    return store.history.withdrawals(job.id) | replaced


def successions(store: Store, job: Job, updates: Updates) -> dict[str, Succession]:
    """By edge."""
    found = {}
    first = {share.edge for share in store.jobs.shares(job) if job.spec.standing and not share.last_included_round}
    for update in updates:
        marks = update.content.corrections if job.spec.standing else None
        corrected = None if marks is None else store.standing.new_removals(job, update.edge, marks)
        replaces = store.members.predecessors(update.edge_id) if update.edge in first else ()
        found[update.edge] = Succession(corrected, replaces, job.passed == job.step.version)
    return found


def adopt(files: JobFiles, job: Job, update: Answer[UpdateHeader]) -> Built:
    """Version 0 is one edge's."""
    tensors = TensorFile(files.update(job.step, update.edge_id, update.content.tensors))
    digest, header = files.write(files.version(job.id, 0), tensors), update.content
    return Built(Version(0, digest, None, header.frozen_sha256, {}, header.encoder_commit))


def aggregate(
    files: JobFiles,
    job: Job,
    base: Version,
    updates: Updates,
    withdrawn: Collection[str],
    following: Mapping[str, Succession],
) -> Built:
    aggregator: Aggregator | Pooling = plugins.build("aggregator", job.spec.aggregator)
    stored, tensors = files.aggregator_state(job.id, base.number), TensorFile(files.version(job.id, base.number))
    state = TensorFile(stored, own=True) if stored.exists() else None
    names = ClassNames(job.spec.classes, base.classifier or ())
    if isinstance(aggregator, Pooling):
        spooled = [replace(_spooled(files, job, u, tensors, None), **vars(following[u.edge])) for u in updates]
        result = aggregator.pool(state or tensors, spooled, job.spec, names, withdrawn)
    elif updates:
        spooled = [_spooled(files, job, update, tensors, names) for update in updates]
        result = aggregator.aggregate(state, tensors, spooled)
    else:  # only the rules have changed, and sealing applies them
        result = Aggregate(tensors, [], state)
    if len(result.weights) != len(updates) or not all(math.isfinite(weight.value) for weight in result.weights):
        given = [float(weight.value) for weight in result.weights]
        raise ProtofedError(f"the aggregator must give {len(updates)} finite weights, and gave {given}")
    number = job.step.round
    kept = files.write(files.aggregator_state(job.id, number), result.state) if result.state else None
    digest = files.write(files.version(job.id, number), result.version)
    page_cache.release(tensors.path)
    version = Version(number, digest, None, base.frozen_sha256, check_prototypes(result.classes), base.encoder_commit)
    return Built(version, result.weights, kept)


def _spooled(
    files: JobFiles, job: Job, update: Answer[UpdateHeader], base: Tensors, names: ClassNames | None
) -> Update:
    header = update.content
    old, new = (merge([given], names) if names else given for given in (header.old_prototypes, header.new_prototypes))
    sent = TensorFile(files.update(job.step, update.edge_id, header.tensors))
    return Update(update.edge, header.samples, old, new, unpacked(sent, base) if job.spec.uploads.compressed else sent)
