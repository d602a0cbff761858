"""A sample as the ledger stores it."""

import json
from dataclasses import astuple

from safetensors.numpy import load, save

from edge_service.data.annotations.texts import Entity
from edge_service.data.samples import Sample, TextSample
from shared.model.tensors import Array


def of_input(prepared: Array) -> bytes:
    return save({"input": prepared.copy(order="C")})


def of_text(sample: TextSample) -> bytes:
    return json.dumps([sample.text, list(map(astuple, sample.entities)), sorted(sample.annotated)]).encode()


def sample(key: str, label: str, was: str | None, payload: bytes) -> Sample | TextSample:
    if label:
        return Sample(key, label, load(payload)["input"], prepared=True, was=was)
    text, entities, annotated = json.loads(payload)
    return TextSample(text, tuple(Entity(*entity) for entity in entities), frozenset(annotated))
