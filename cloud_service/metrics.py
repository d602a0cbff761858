"""The cloud's Prometheus metrics. docs/monitoring.md lists them."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from cloud_service.cloud import Cloud
from cloud_service.rpc.views import unscored_in
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.members import Role
from protofed.model.headline import BOUNDS, HEADLINE

_SCRAPE_SECONDS = 10
_FAMILIES = {
    "edge_online": ("gauge", "Whether the edge is connected."),
    "job_state": ("gauge", "1 for the state that the job is in."),
    "job_round": ("gauge", "The round under way, or the last one."),
    "job_promoted_version": ("gauge", "The version that the edges serve, or 0."),
    "job_round_seconds": ("gauge", "How long the latest completed round took."),
    "job_score": ("gauge", "The latest scores on held-out data."),
    "job_score_bound": ("gauge", "The ends of a score's 95% interval."),
    "job_unscored_classes": ("gauge", "How many classes the latest scores do not cover."),
    "alerts": ("gauge", "How many things of this kind need a person."),
    "edge_effort": ("gauge", "The part of its usual training that the edge is asked for."),
    "absences": ("counter", "Steps that closed without the edge's answer."),
    "transfers": ("gauge", "Open transfers."),
    "transferred_bytes": ("counter", "Bytes of tensor files."),
    "failed_sign_ins": ("counter", "Calls with a credential or invite that is not valid."),
    "disk_free_bytes": ("gauge", "Room on the state folder's disk."),
}

Reading = tuple[str, dict[str, str], float]


class CloudMetrics(Collector):
    """Make it on the cloud's event loop. A scrape comes on another thread, and reads the records on that loop."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Sequence[Metric]:
        return asyncio.run_coroutine_threadsafe(self._families(), self._loop).result(_SCRAPE_SECONDS)

    async def _families(self) -> list[Metric]:
        families = {name: Metric(f"protofed_{name}", meaning, kind) for name, (kind, meaning) in _FAMILIES.items()}
        for name, labels, value in self._readings():
            family = families[name]
            family.add_sample(family.name + "_total" * (family.type == "counter"), labels, value)
        return list(families.values())

    def _readings(self) -> Iterator[Reading]:
        cloud = self._cloud
        for edge in cloud.store.members.with_role(Role.EDGE):
            if not edge.revoked:
                yield "edge_online", {"edge": edge.name}, cloud.presence.online(edge.id)
        for job in cloud.store.jobs.all():
            # `job` is Prometheus's own label.
            yield from ((name, {"job_name": job.name, **labels}, value) for name, labels, value in self._of_job(job))
        yield "transfers", {"direction": "in"}, cloud.uploads.slots.taken
        yield "transfers", {"direction": "out"}, cloud.downloads.slots.taken
        yield "transferred_bytes", {"direction": "in"}, cloud.uploads.bytes_received
        yield "transferred_bytes", {"direction": "out"}, cloud.downloads.bytes_sent
        yield "failed_sign_ins", {}, cloud.auth.failed_sign_ins.total
        yield "disk_free_bytes", {}, cloud.store.files.free_bytes

    def _of_job(self, job: Job) -> Iterator[Reading]:
        store = self._cloud.store
        yield from (("job_state", {"state": state.value}, job.state is state) for state in JobState)
        yield "job_round", {}, job.step.round
        yield "job_promoted_version", {}, job.promoted
        for latest in store.history.rounds(job.id, after=max(job.step.round - 2, 0), most=2)[-1:]:
            yield "job_round_seconds", {}, latest.seconds
        if scored := store.history.round(job.id, store.history.last_scored_round(job.id)):
            metrics = dict(scored.metrics)
            for bound, name in BOUNDS.items():
                if name in metrics:
                    yield "job_score_bound", {"metric": HEADLINE, "bound": bound}, metrics.pop(name)
            yield from (("job_score", {"metric": name}, value) for name, value in metrics.items())
        yield "job_unscored_classes", {}, len(unscored_in(self._cloud, job))
        alerts = Counter((alert.kind, alert.edge) for alert in self._cloud.alerts.of(job))
        yield from (("alerts", {"kind": kind, "edge": edge}, count) for (kind, edge), count in alerts.items())
        for edge, kind, count in store.attendance.counts(job.id):
            yield "absences", {"edge": edge, "kind": kind}, count
        for share in () if job.ended else store.jobs.shares(job):
            if share.edge:
                yield "edge_effort", {"edge": share.edge}, share.effort
