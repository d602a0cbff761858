"""An edge's Prometheus metrics. docs/monitoring.md lists them."""

import collections
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Summary, disable_created_metrics
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_service.alerts import read_alerts
from edge_service.erasing import job_names
from edge_service.serving.records import served_models

disable_created_metrics()  # type: ignore[no-untyped-call]
_OWN = CollectorRegistry()

last_contact = Gauge("protofed_last_contact_timestamp_seconds", "When the cloud last answered.", registry=_OWN)
steps = Counter("protofed_steps", "Steps, by how they ended.", ["phase", "outcome"], registry=_OWN)
step_seconds = Summary("protofed_step_seconds", "Time spent on steps.", ["phase"], registry=_OWN)
transferred = Counter("protofed_transferred_bytes", "Bytes of tensor files.", ["direction"], registry=_OWN)
predictions = Counter("protofed_predictions", "Inputs that were answered.", ["job_name", "outcome"], registry=_OWN)


class EdgeMetrics(Collector):
    def __init__(self, state: Path) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        yield from _OWN.collect()
        served = GaugeMetricFamily("protofed_served_version", "The version that answers.", labels=["job_name"])
        for model in served_models(self._state):
            served.add_metric([model.job], model.version)
        yield served
        alerts = GaugeMetricFamily(
            "protofed_alerts", "How many things of this kind need a person.", labels=["job_name", "kind", "edge"]
        )
        names = job_names(self._state)
        found = collections.Counter((names.get(a.job_id, ""), a.kind, a.edge) for a in read_alerts(self._state))
        for labels, count in found.items():
            alerts.add_metric(labels, count)
        yield alerts
