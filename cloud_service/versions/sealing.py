"""Makes a pending version's classifier from the edges' reports."""

from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from cloud_service.versions.aggregating import pools
from cloud_service.versions.thresholds import radii
from shared.job.class_names import ClassNames
from shared.model.prototypes import Prototype, PrototypeSet, check_prototypes, merge, width


def classifier(store: Store, job: Job) -> tuple[PrototypeSet, set[str]]:
    """With the classes that are stale: only absent edges have them, so they keep what those last sent."""
    base, pending = (store.history.version(job.id, job.step.round - back) for back in (1, 0))
    assert pending is not None
    names = ClassNames(job.spec.classes, [*pending.pooled, *((base and base.classifier) or ())])
    reports = store.answers.prototypes(job.step)
    fresh, present = merge([report.content for report in reports], names), {report.edge_id for report in reports}
    absent = [edge_id for edge_id in store.answers.unrevoked_teachers(job.id) if edge_id not in present]
    earlier = [store.answers.last_prototypes(job.id, edge_id) for edge_id in absent]
    right = next(filter(None, map(width, [fresh, *earlier])), None)
    reported = {**merge([prototypes for prototypes in earlier if width(prototypes) == right], names), **fresh}
    # Pooled means come from a frozen encoder, so they never go stale.
    means, stale = (merge([pending.pooled], names), set()) if pools(job.spec) else (reported, reported.keys() - fresh)
    spreads = {name: report.spread for name, report in reported.items() if name in means and report.spread}
    found = radii(means, spreads, job.spec.unknown.false_alarms)
    sealed = {name: Prototype(means[name].vector, means[name].samples, found[name]) for name in found}
    return check_prototypes(sealed), stale
