"""Makes a pending version's classifier from the edges' reports."""

from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from cloud_service.versions.aggregating import pools
from cloud_service.versions.thresholds import radii
from shared.job.class_names import ClassNames
from shared.model.prototypes import Prototype, PrototypeSet, check_prototypes, merge


def classifier(store: Store, job: Job) -> PrototypeSet:
    """A class that only absent edges have keeps what they last reported."""
    base, pending = (store.history.version(job.id, job.step.round - back) for back in (1, 0))
    assert pending is not None
    names = ClassNames(job.spec.classes, [*pending.pooled, *((base and base.classifier) or ())])
    fresh = merge([answer.content for answer in store.answers.prototypes(job.step)], names)
    absent = [share.edge_id for share in store.jobs.shares(job) if share.edge_id and not share.answered]
    reported = {**merge([store.answers.last_prototypes(job.id, edge_id) for edge_id in absent], names), **fresh}
    means = merge([pending.pooled], names) if pools(job.spec) else reported
    spreads = {name: report.spread for name, report in reported.items() if name in means and report.spread}
    found = radii(means, spreads, job.spec.unknown.false_alarms)
    return check_prototypes({name: Prototype(means[name].vector, means[name].samples, found[name]) for name in found})
