"""site.proto's calls."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

from edge_service import metrics
from edge_service.data.folders import IMAGE_SUFFIXES
from edge_service.serving import sizes
from edge_service.serving.choosing import Kind
from edge_service.serving.shelf import Shelf
from edge_service.serving.spool import Spool, guess_suffix, split_name
from shared.errors import ProtofedError, cause_of
from shared.names import printable
from shared.wire.status import status_code, status_details
from shared.wire.v1 import site_pb2 as pb
from shared.wire.v1.site_pb2_grpc import SiteServiceServicer

log = logging.getLogger(__name__)


class SiteHandlers(SiteServiceServicer):
    def __init__(self, shelf: Shelf, spool: Spool) -> None:
        self._shelf = shelf
        self._spool = spool

    def Classify(self, request: pb.ClassifyRequest, context: grpc.ServicerContext) -> pb.ClassifyResponse:
        content, name = request.content, request.file_name[-sizes.FILE_NAME_LENGTH :] or "input"
        with _explaining(context):
            sizes.check_input(name, len(content))
            stem, suffix = split_name(name)
            is_image = (suffix.lower() or guess_suffix(content, table=False)) in IMAGE_SUFFIXES
            likely = Kind.IMAGES if is_image else Kind.RECORDINGS
            record, served = self._shelf.find(request.job, [Kind.IMAGES, Kind.RECORDINGS], [likely])
            suffix = suffix or guess_suffix(content, table=record.reads is Kind.RECORDINGS)
            with self._spool.holding(content, suffix) as path, _renaming(path, name) as renamed:
                version, (result,) = served.predict([str(path)])
            response = _classified(record.job, version, result, renamed(result.get("error") or ""))
            if not response.error:
                metrics.predictions.labels(record.job, "unknown" if response.unknown else "known").inc()
            if response.unknown and not response.error:
                self._shelf.review(record.job).keep(stem, suffix, content, record.spec.unknown.review_size)
            return response

    def Extract(self, request: pb.ExtractRequest, context: grpc.ServicerContext) -> pb.ExtractResponse:
        texts = list(request.texts)
        with _explaining(context):
            sizes.check_call(texts)
            record, served = self._shelf.find(request.job, [Kind.TEXTS])
            version, results = served.predict(texts)
            metrics.predictions.labels(record.job, "known").inc(len(texts))
            found = [pb.TextEntities(entities=_messages(pb.FoundEntity, result["entities"])) for result in results]
            return pb.ExtractResponse(job=record.job, version=version, results=found)

    def ListModels(self, request: pb.ListModelsRequest, context: grpc.ServicerContext) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(
            models=[
                pb.ServedModel(
                    job=record.job,
                    version=record.version,
                    model_sha256=record.model_sha256,
                    reads=pb.InputKind.Value(f"INPUT_KIND_{record.reads.name}"),
                    classes=record.classes,
                    standing=record.standing,
                    ended=record.ended,
                )
                for record in self._shelf.records()
            ]
        )


def _classified(job: str, version: int, result: Mapping[str, Any], error: str) -> pb.ClassifyResponse:
    return pb.ClassifyResponse(
        job=job,
        version=version,
        label=result["label"],
        confidence=result["confidence"],
        unknown=bool(result["unknown"]),
        novelty=result.get("novelty"),
        runners_up=_messages(pb.RunnerUp, result.get("runners_up") or []),
        windows=_messages(pb.WindowClass, result.get("windows") or []),
        error=error,
    )


def _messages(kind: Any, entries: list[Mapping[str, Any]]) -> list[Any]:
    """A plug-in's further keys have no place on the wire."""
    fields = kind.DESCRIPTOR.fields_by_name
    return [kind(**{key: value for key, value in entry.items() if key in fields}) for entry in entries]


@contextmanager
def _renaming(scratch: Path, name: str) -> Iterator[Callable[[str], str]]:
    """Messages speak of the caller's file, not of our copy. Yields the function that does this to a text."""

    def renamed(text: str) -> str:
        spellings = map(str, (scratch.resolve(), scratch.absolute(), scratch, scratch.name))
        return re.sub("|".join(map(re.escape, spellings)), lambda _: name, text) if text else ""

    try:
        yield renamed
    except ProtofedError as error:
        raise type(error)(renamed(str(error))) from None
    except Exception as error:
        log.exception("cannot classify %s", name)
        raise ProtofedError(f"the edge failed on {name}: {renamed(cause_of(error))}; see its log") from None


@contextmanager
def _explaining(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except ProtofedError as error:
        context.abort(status_code(error), status_details(printable(str(error))))
    except Exception as error:
        log.exception("cannot answer a request")
        context.abort(grpc.StatusCode.UNKNOWN, f"the edge failed with {type(error).__name__}: see its log")
