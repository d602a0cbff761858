"""A version from its making to its expiry."""

import asyncio
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from cloud_service.aggregators.seam import Aggregate, Aggregator, Pooling, Update, Weight
from cloud_service.store.answers import Answer
from cloud_service.store.jobs import Job
from cloud_service.store.store import HOLD, JobFiles, Store
from protofed import storage
from protofed.errors import Corrupt, ProtofedError
from protofed.job import settings
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.model.prototypes import Prototype, PrototypeSet, Spread, check_prototypes, merge, width
from protofed.model.tensor_file import FileDigest, TensorFile
from protofed.model.tensors import Tensors, unpacked_difference
from protofed.model.version import Version
from protofed.names import folded
from protofed.rounds import Phase, Step, UpdateHeader

log = logging.getLogger(__name__)

# Makes a version's files from a step's updates. `adopt` and `aggregate` run in a thread, and touch no record.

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
    return issubclass(settings.find_plugin("aggregator", spec.aggregator).load(), Pooling)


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
    aggregator: Aggregator | Pooling = settings.build_plugin("aggregator", job.spec.aggregator)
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
    storage.release_pages(tensors.path)
    version = Version(number, digest, None, base.frozen_sha256, check_prototypes(result.classes), base.encoder_commit)
    return Built(version, result.weights, kept)


def _spooled(
    files: JobFiles, job: Job, update: Answer[UpdateHeader], base: Tensors, names: ClassNames | None
) -> Update:
    header = update.content
    old, new = (merge([given], names) if names else given for given in (header.old_prototypes, header.new_prototypes))
    sent = TensorFile(files.update(job.step, update.edge_id, header.tensors))
    return Update(
        update.edge, header.samples, old, new, unpacked_difference(sent, base) if job.spec.uploads.compressed else sent
    )


# How far from each class an input may lie before it is unknown. docs/methods.md gives the reasons.

# A class's variance is drawn towards that of all classes, as if it had this many more samples.
_PRIOR_SAMPLES = 5
_LARGEST_EXPONENT = 80  # a radius travels as float32


def radii(classes: Iterable[str], spreads: Mapping[str, Spread], false_alarms: float) -> dict[str, float]:
    """A class that nobody could measure takes the median radius. All are 0 if there is nothing to go by."""
    measured = {name: spread for name, spread in spreads.items() if spread.samples > 1}
    if not measured or not false_alarms:
        return dict.fromkeys(classes, 0.0)
    freedom = sum(spread.samples - 1 for spread in measured.values())
    usual = sum(spread.samples * spread.variance for spread in measured.values()) / freedom
    found = {name: _radius(spread, usual, false_alarms) for name, spread in measured.items()}
    median = float(np.median(list(found.values())))
    return {name: float(np.float32(found.get(name, median))) for name in sorted(classes)}


def _radius(spread: Spread, usual_variance: float, false_alarms: float) -> float:
    """The quantile of a log-normal distance, widened by its standard error: few samples miss the rarer looks."""
    freedom = spread.samples - 1 + _PRIOR_SAMPLES
    variance = (spread.samples * spread.variance + _PRIOR_SAMPLES * usual_variance) / freedom
    z = -NormalDist().inv_cdf(false_alarms)
    t = z + (z**3 + z) / (4 * freedom)  # Student's quantile, to the first order
    exponent = spread.mean + t * math.sqrt(variance) * (1 + 1 / math.sqrt(spread.samples))
    return math.exp(min(exponent, _LARGEST_EXPONENT))


# Makes a pending version's classifier from the edges' reports.


def seal(store: Store, job: Job) -> None:
    """A class that no edge reports on keeps the prototypes that were last sent, and is stale."""
    base, pending = (store.history.version(job.id, job.step.round - back) for back in (1, 0))
    assert pending is not None
    names = ClassNames(job.spec.classes, [*pending.pooled, *((base and base.classifier) or ())])
    fresh = merge((report.content for report in store.answers.prototypes(job.step)), names)
    reported = {**merge(_of_one_width(_stand_ins(store, job, names), width(fresh)), names), **fresh}
    # Pooled means come from a frozen encoder, so they never go stale.
    means, stale = (merge([pending.pooled], names), set()) if pools(job.spec) else (reported, reported.keys() - fresh)
    spreads = {name: report.spread for name, report in reported.items() if name in means and report.spread}
    found = radii(means, spreads, job.spec.unknown.false_alarms)
    sealed = {name: Prototype(means[name].vector, means[name].samples, found[name]) for name in found}
    store.history.seal(job.id, job.step.round, check_prototypes(sealed), stale)


def _stand_ins(store: Store, job: Job, names: ClassNames) -> Iterator[PrototypeSet]:
    """What absent edges last sent. In a standing job that pools no totals, also the classes that edges have lost."""
    keeps = job.spec.standing and not pools(job.spec)
    for edge_id in store.answers.teachers(job.id, revoked_too=keeps):
        present = store.answers.has(job.step, edge_id)
        if not keeps:
            yield {} if present else store.answers.last_prototypes(job.id, edge_id)
            continue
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
        if present:
            store.answers.keep_prototypes(job.id, edge_id, kept)
        else:
            yield {name: p for name, p in latest.items() if not (edge.revoked and folded(name) in gone)}
        yield _beyond(kept, latest, names)


def _beyond(prototypes: PrototypeSet, others: PrototypeSet, names: ClassNames) -> PrototypeSet:
    """Those of the classes that `others` lack."""
    covered = {*others, *filter(None, map(names, others))}
    return {name: p for name, p in prototypes.items() if covered.isdisjoint([name, names(name)])}


def _of_one_width(sets: Iterator[PrototypeSet], right: int | None) -> Iterator[PrototypeSet]:
    for prototypes in sets:
        right = right or width(prototypes)
        if width(prototypes) == right:
            yield prototypes


# Checks stored files against their hashes before anything is made of them.


async def require_intact(store: Store, path: Path, digest: FileDigest, *, recheck: bool = False) -> None:
    integrity = store.files.integrity
    known = not recheck and integrity.trusts(path, digest)
    if not known and not await asyncio.to_thread(integrity.holds, path, digest, recheck=recheck):
        raise Corrupt(
            f"the cloud's file {path.relative_to(store.folder)} is missing or does not match its SHA-256, "
            f"{digest.sha256}: put a good copy in its place, as docs/runbook.md shows"
        )


async def require_base(store: Store, job: Job, base: Version) -> None:
    await require_intact(store, store.files.version(job.id, base.number), base.tensors)
    if state := store.history.aggregator_state(job.id, base.number):
        await require_intact(store, store.files.aggregator_state(job.id, base.number), state)


async def updates_hold(store: Store, job: Job, updates: Sequence[Answer[UpdateHeader]]) -> bool:
    """An edge keeps its update until a version includes it, so one that is damaged here is simply asked for again."""
    paths = [store.files.update(job.step, update.edge_id, update.content.tensors) for update in updates]
    holds = store.files.integrity.holds
    sound = await asyncio.to_thread(list, map(holds, paths, [update.content.tensors for update in updates]))
    for update, path, whole in zip(updates, paths, sound, strict=True):
        if not whole:
            log.warning(
                "%s: the stored update from %s is missing or damaged: asking for it again", job.name, update.edge
            )
            store.answers.withdraw(job.step, update.edge_id)
            path.unlink(missing_ok=True)
    return all(sound)


# What a job keeps on disk.


def expire(store: Store, job: Job) -> None:
    """Give up the versions past the job's retention, unless edges, the gate or another job need them."""
    count = job.spec.retention.versions
    if count is None or not (latest := store.history.sealed_versions(job.id, last=1)):
        return
    up_to, needed = (
        latest[0].number - count,
        {job.promoted or None, job.passed or None, *store.jobs.start_versions(job)},
    )
    if expired := [number for number in store.history.kept(job.id) if number <= up_to and number not in needed]:
        with store.transaction():
            for number in expired:
                store.history.expire(job.id, number)
            store.answers.expire(job.id, up_to)


async def sweep(store: Store, job: Job) -> None:
    """Delete what no record names, and what no further step can need. Never while a version is being written."""
    if not storage.is_locked(store.folder / HOLD) and (spare := _spare(store, job)):
        await asyncio.to_thread(_delete, spare)


def _spare(store: Store, job: Job) -> list[Path]:
    step, files, named = job.step, store.files, []
    if not job.over and step.version is not None:
        named.append(files.aggregator_state(job.id, step.version))
    closed = step.version or 0
    for number in range(max(closed - job.spec.retention.updates, 0) + 1, closed + 1):
        earlier = Step(job.id, number, Phase.TRAINING)
        named += [files.update(earlier, sent.edge_id, sent.content.tensors) for sent in store.answers.updates(earlier)]
    return files.spare(job, store.history.kept(job.id), named)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
