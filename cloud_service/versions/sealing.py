"""Makes a pending version's classifier from the edges' reports."""

from collections.abc import Iterator

from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from cloud_service.versions.aggregating import pools
from cloud_service.versions.thresholds import radii
from shared.job.class_names import ClassNames
from shared.model.prototypes import Prototype, PrototypeSet, check_prototypes, merge, width
from shared.names import folded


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
