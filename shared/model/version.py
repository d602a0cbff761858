"""A version: one state of a job's model."""

import hashlib
import json
from dataclasses import dataclass

from shared.model.prototypes import PrototypeSet
from shared.model.tensor_file import FileDigest


@dataclass(frozen=True)
class Version:
    number: int
    tensors: FileDigest
    classifier: PrototypeSet | None = None
    """None while the version is pending. Sealing sets it."""

    @property
    def model_sha256(self) -> str:
        """Covers the canonical tensor file and the classifier, class by class in order of name. Empty if pending."""
        if self.classifier is None:
            return ""
        classes = [
            [name, prototype.samples, prototype.vector.astype("<f4").tobytes().hex()]
            for name, prototype in sorted(self.classifier.items())
        ]
        return hashlib.sha256(json.dumps([self.tensors.sha256, classes]).encode()).hexdigest()
