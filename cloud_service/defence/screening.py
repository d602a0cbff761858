"""Compares a step's answers with one another before it closes."""

from collections.abc import Mapping, Sequence

import numpy as np

from cloud_service.defence import outliers
from cloud_service.defence.checks import EMBEDDINGS
from cloud_service.defence.outliers import Measures
from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from cloud_service.versions.aggregating import pools
from shared.job.class_names import ClassNames
from shared.model.prototypes import PrototypeSet, width
from shared.rounds import Phase


class Screening:
    def __init__(self, store: Store, job: Job) -> None:
        self._job = job
        self._usual = store.jobs.usual(job)
        base = store.history.version(job.id, job.step.round - 1)
        self._names = ClassNames(job.spec.classes)
        self._known = {renamed for name in (base and base.classifier) or () if (renamed := self._names(name))}
        # Unlike embeddings, the statistics of sensors have no common scale: a fault may well raise them a hundredfold.
        self._embeds = not (job.spec.windows and pools(job.spec))
        shares = store.jobs.shares(job)
        self._alone = len(shares) < 2
        self._answers: list[Measures] = []
        if job.step.phase is Phase.TRAINING:
            efforts = {share.edge_id: share.effort for share in shares}
            for update in store.answers.updates(job.step):
                header = update.content
                sets = [header.new_prototypes, header.old_prototypes]
                self._measure(update.edge_id, sets, update.norms, header.samples, efforts[update.edge_id])
        elif job.step.phase is Phase.SEALING:
            for report in store.answers.prototypes(job.step):
                self._measure(report.edge_id, [report.content], {})

    def causes(self) -> dict[int, str]:
        """Why answers must be refused, by edge. Those that are left need screening again."""
        ratio = None if self._alone else self._job.spec.bounds.norm_ratio
        return (
            outliers.odd_widths(self._answers)
            or (outliers.too_large(self._answers, self._usual, ratio) if ratio else {})
            or outliers.too_many_classes(self._answers, self._known)
        )

    @property
    def usual(self) -> outliers.Usual:
        """Once these answers count."""
        return outliers.usual_after(self._usual, self._answers)

    def _measure(
        self,
        edge_id: int,
        sets: Sequence[PrototypeSet],
        norms: Mapping[str, float],
        samples: int = 0,
        effort: float = 1,
    ) -> None:
        lengths = (float(np.linalg.norm(p.vector.astype(np.float64))) for part in sets for p in part.values())
        longest = max([norms.get(EMBEDDINGS, 0.0), *lengths]) if self._embeds else 0.0
        classes = {renamed for name in sets[0] if (renamed := self._names(name))}
        found = next(filter(None, map(width, sets)), None)
        self._answers.append(Measures(edge_id, {**norms, EMBEDDINGS: longest}, samples, effort, found, classes))
