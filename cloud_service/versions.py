"""The life of a version: built from a step's updates, sealed with a classifier, and in the end deleted.

A version is pending from when its tensors are written until the edges' prototypes under them have been merged.
"""

import asyncio
import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cloud_service.aggregators import encrypted
from cloud_service.aggregators.averaging import WeightedAggregator
from cloud_service.aggregators.seam import Aggregate, Aggregator, Pooling, Update, Weight
from cloud_service.store.answers import Answer
from cloud_service.store.jobs import Job
from cloud_service.store.store import JobFiles, Store
from protofed import storage
from protofed.errors import Corrupt, ProtofedError
from protofed.job import settings
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.model.calibration import best_calibration, radii
from protofed.model.prototypes import PrototypeSet, check_prototypes, merge, width
from protofed.model.tensor_file import FileDigest, TensorFile
from protofed.model.tensors import Tensors, unpacked_difference
from protofed.model.version import Version
from protofed.names import folded
from protofed.rounds import Phase, Step, UpdateHeader

log = logging.getLogger(__name__)

Updates = Sequence[Answer[UpdateHeader]]


@dataclass(frozen=True)
class Built:
    """A pending version whose files are written, with its updates' weights and its aggregator's state."""

    version: Version
    weights: Sequence[Weight] = ()
    state: FileDigest | None = None


@dataclass(frozen=True)
class _UpdateContext:
    """The fields of an `Update` that come from the cloud's records."""

    corrected: Collection[str] | None
    replaces: Collection[str]
    base_passed: bool


def is_pooling(spec: JobSpec) -> bool:
    """Whether the job's aggregator keeps each edge's part, as that of the statistics learner does."""
    return issubclass(settings.find_plugin("aggregator", spec.aggregator).load(), Pooling)


# Checking stored files


async def require_intact(store: Store, path: Path, digest: FileDigest, *, recheck: bool = False) -> None:
    """Raise Corrupt unless the file matches its hash. Only `recheck` reads one again that has not changed."""
    integrity = store.files.integrity
    known = not recheck and integrity.trusts(path, digest)
    if not known and not await asyncio.to_thread(integrity.holds, path, digest, recheck=recheck):
        raise Corrupt(
            f"the cloud's file {path.relative_to(store.folder)} is missing or does not match its SHA-256, "
            f"{digest.sha256}: put a good copy in its place, as docs/runbook.md shows"
        )


async def discard_damaged(store: Store, job: Job, updates: Updates) -> bool:
    """Discard the updates whose files are damaged, and say whether there were any. Their edges still have them."""
    digests = [update.content.tensors for update in updates]
    paths = [store.files.update(job.step, update.edge_id, update.content.tensors) for update in updates]
    intact = await asyncio.to_thread(list, map(store.files.integrity.holds, paths, digests))
    for update, path, is_intact in zip(updates, paths, intact, strict=True):
        if not is_intact:
            message = "%s: the stored update from %s is missing or damaged: asking for it again"
            log.warning(message, job.name, update.edge)
            store.answers.withdraw(job.step, update.edge_id)
            path.unlink(missing_ok=True)
    return not all(intact)


# Building


async def build(store: Store, job: Job, updates: Updates) -> Built:
    """Write the files of the version that the job's step makes. It changes no record."""
    if (base := store.history.version(job.id, job.step.version)) is None:
        return await asyncio.to_thread(_adopt, store.files, job, updates[0])
    first = {share.edge for share in store.jobs.shares(job) if job.spec.standing and not share.last_included_round}
    contexts = {
        update.edge: _UpdateContext(
            corrected=corrected_classes(store, job, update),
            replaces=store.members.predecessors(update.edge_id) if update.edge in first else (),
            base_passed=job.passed == base.number,
        )
        for update in updates
    }
    await require_intact(store, store.files.version(job.id, base.number), base.tensors)
    if state := store.history.aggregator_state(job.id, base.number):
        await require_intact(store, store.files.aggregator_state(job.id, base.number), state)
    withdrawn = _leaving(store, job, updates)
    return await asyncio.to_thread(_aggregate, store.files, job, base, updates, withdrawn, contexts)


def corrected_classes(store: Store, job: Job, update: Answer[UpdateHeader]) -> set[str] | None:
    """The classes that the update's edge has moved samples out of since its last one, as in `Update.corrected`."""
    marks = update.content.corrections if job.spec.standing else None
    return None if marks is None else store.standing.new_removals(job, update.edge, marks)


def _leaving(store: Store, job: Job, updates: Updates) -> set[str]:
    """The edges whose totals go: those withdrawn, and those whose share of a scenario another edge now sends."""
    leaving = store.history.withdrawals(job.id)
    if not job.spec.standing and is_pooling(job.spec):
        senders, last_shares = {update.share: update.edge for update in updates}, store.history.last_shares(job.id)
        leaving |= {edge for edge, share in last_shares.items() if senders.get(share, edge) != edge}
    return leaving


def _adopt(files: JobFiles, job: Job, update: Answer[UpdateHeader]) -> Built:
    """Make version 0, which is one edge's update as it came."""
    tensors = TensorFile(files.update(job.step, update.edge_id, update.content.tensors))
    digest, header = files.write(files.version(job.id, 0), tensors), update.content
    return Built(Version(0, digest, None, header.frozen_sha256, {}, header.encoder_commit))


def _aggregate(
    files: JobFiles,
    job: Job,
    base: Version,
    updates: Updates,
    withdrawn: Collection[str],
    contexts: Mapping[str, _UpdateContext],
) -> Built:
    """Run the job's aggregator. This is in a thread, so it must read no record."""
    aggregator: Aggregator | Pooling = settings.build_plugin("aggregator", job.spec.aggregator)
    stored, tensors = files.aggregator_state(job.id, base.number), TensorFile(files.version(job.id, base.number))
    state = TensorFile(stored, own=True) if stored.exists() else None
    names = ClassNames(job.spec.classes, base.classifier or ())
    if isinstance(aggregator, Pooling):
        opened = [replace(_open_update(files, job, u, tensors, None), **vars(contexts[u.edge])) for u in updates]
        if job.spec.private:
            result = encrypted.pool(state or tensors, opened, names, withdrawn)
        else:
            result = aggregator.pool(state or tensors, opened, job.spec, names, withdrawn)
    elif updates:
        opened = [_open_update(files, job, update, tensors, names) for update in updates]
        if job.spec.private:
            assert isinstance(aggregator, WeightedAggregator)
            result = encrypted.average(aggregator, opened, names)
        else:
            result = aggregator.aggregate(state, tensors, opened)
    else:  # only the rules have changed, and sealing applies them
        result = Aggregate(tensors, [], state)
    if len(result.weights) != len(updates) or not all(math.isfinite(weight.value) for weight in result.weights):
        given = [float(weight.value) for weight in result.weights]
        raise ProtofedError(f"the aggregator must give {len(updates)} finite weights, and gave {given}")
    number = job.step.round
    kept = files.write(files.aggregator_state(job.id, number), result.state) if result.state else None
    digest = files.write(files.version(job.id, number), result.version)
    storage.release_pages(tensors.path)
    version = Version(number, digest, None, base.frozen_sha256, check_prototypes(result.classes), base.encoder_commit)
    return Built(version, result.weights, kept)


def _open_update(
    files: JobFiles, job: Job, update: Answer[UpdateHeader], base: Tensors, names: ClassNames | None
) -> Update:
    header = update.content
    old, new = (merge([given], names) if names else given for given in (header.old_prototypes, header.new_prototypes))
    sent = TensorFile(files.update(job.step, update.edge_id, header.tensors))
    tensors = unpacked_difference(sent, base) if job.spec.uploads.compressed else sent
    return Update(update.edge, header.count_as or header.samples, old, new, tensors)


# Sealing


def seal(store: Store, job: Job) -> None:
    """Give the pending version its classifier, merged from the edges' prototypes.

    A class that no edge reports on keeps the prototypes that were last sent, and is marked as stale.
    """
    base, pending = (store.history.version(job.id, job.step.round - back) for back in (1, 0))
    assert pending is not None
    names = ClassNames(job.spec.classes, [*pending.pooled, *((base and base.classifier) or ())])
    fresh = merge((report.content for report in store.answers.prototypes(job.step)), names)
    keeps_lost = job.spec.standing and not is_pooling(job.spec)
    stand_ins = _keep_lost_classes(store, job, names) if keeps_lost else _of_absent_edges(store, job)
    reported = {**merge(_of_one_width(stand_ins, width(fresh)), names), **fresh}
    means: PrototypeSet = reported
    stale = reported.keys() - fresh
    if is_pooling(job.spec):  # pooled means come from a frozen encoder, so they never go stale
        means, stale = merge([pending.pooled], names), set()
    spreads = {name: report.spread for name, report in reported.items() if name in means and report.spread}
    found = radii(means, spreads, job.spec.unknown.false_alarms)
    best = best_calibration(means, spreads)
    sealed = {name: replace(means[name], radius=found[name], spread=None, calibration=best) for name in found}
    store.history.seal(job.id, job.step.round, check_prototypes(sealed), stale)


def _of_absent_edges(store: Store, job: Job) -> Iterator[PrototypeSet]:
    """The prototypes that each edge which has not reported on this version last sent."""
    for edge_id in store.answers.contributors(job.id):
        if not store.answers.has(job.step, edge_id):
            yield store.answers.last_prototypes(job.id, edge_id)


def _keep_lost_classes(store: Store, job: Job, names: ClassNames) -> Iterator[PrototypeSet]:
    """Put on record the classes that edges have lost by accident, and yield those with what absent edges last sent."""
    for edge_id in store.answers.contributors(job.id, revoked_too=True):
        edge, latest = store.members.get(edge_id), store.answers.last_prototypes(job.id, edge_id)
        since, earlier = store.answers.report_before(job.step, edge_id)
        # An edge that has enrolled again with its state speaks for its earlier self. A replacement does not.
        holder = store.members.named(edge.name)
        speaks = holder is not None and (holder.id == edge_id or not holder.replaces)
        gone = set(map(folded, store.standing.emptied(job, since, edge.name) if speaks else ()))
        kept = store.answers.kept_prototypes(job.id, edge_id)
        if job.passed >= since:  # a class that has been taught again goes for good once the gate has accepted that
            kept = _beyond(kept, earlier, names)
        kept = {**kept, **_beyond({n: p for n, p in earlier.items() if folded(n) not in gone}, latest, names)}
        if store.answers.has(job.step, edge_id):
            store.answers.keep_prototypes(job.id, edge_id, kept)
        else:
            yield {name: p for name, p in latest.items() if not (edge.revoked and folded(name) in gone)}
        yield _beyond(kept, latest, names)


def _beyond(prototypes: PrototypeSet, others: PrototypeSet, names: ClassNames) -> PrototypeSet:
    """The prototypes of the classes that `others` lack."""
    covered = {*others, *filter(None, map(names, others))}
    return {name: p for name, p in prototypes.items() if covered.isdisjoint([name, names(name)])}


def _of_one_width(sets: Iterator[PrototypeSet], right: int | None) -> Iterator[PrototypeSet]:
    for prototypes in sets:
        right = right or width(prototypes)
        if width(prototypes) == right:
            yield prototypes


# Retention


def expire(store: Store, job: Job) -> None:
    """Give up the versions past the job's retention, unless edges, the gate or another job need them."""
    count = job.spec.retention.versions
    if count is None or job.may_be_dropped or not (latest := store.history.latest_sealed(job.id)):
        return
    up_to = latest.number - count
    needed = {job.promoted or None, job.passed or None, *store.jobs.start_versions(job)}
    if expired := [number for number in store.history.kept(job.id) if number <= up_to and number not in needed]:
        with store.transaction():
            for number in expired:
                store.history.expire(job.id, number)
            store.answers.expire(job.id, up_to)


async def sweep(store: Store, job: Job) -> None:
    """Delete the files that no record names or no step needs. Never call it while a version is being written."""
    if not store.is_being_backed_up() and (spare := _spare(store, job)):
        await asyncio.to_thread(_delete, spare)


def _spare(store: Store, job: Job) -> list[Path]:
    step, files, named = job.step, store.files, []
    if not job.over and step.version is not None:
        named.append(files.aggregator_state(job.id, step.version))
    if job.may_be_dropped:
        named.append(files.aggregator_state(job.id, step.round - 1))
    closed = step.version or 0
    for number in range(max(closed - job.spec.retention.updates, 0) + 1, closed + 1):
        earlier = Step(job.id, number, Phase.TRAINING)
        named += [files.update(earlier, sent.edge_id, sent.content.tensors) for sent in store.answers.updates(earlier)]
    return files.spare(job, store.history.kept(job.id), named)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
