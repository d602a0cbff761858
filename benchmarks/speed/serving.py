"""An edge's answers through its socket, with the model of an example job that it has just finished."""

import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import System
from benchmarks.speed.ours import start_cloud, start_edge
from benchmarks.speed.pictures import write_pictures
from edge_service.client import SiteClient
from edge_service.serving.status import served_models
from protofed.job.spec import read_job

_CALLS, _CALLERS, _TEXTS_IN_A_CALL = 200, 4, 32
_TEXT = "巡检发现二号主轴电机温度过高，更换轴承后运行正常。"
_SHORT = ("rounds=1", "scenario.shares=1", "data=pictures")
_IMAGES = (*_SHORT, "scenario.source=folder", "scenario.samples_per_class=10")
_DINO = "{name: pretrained, model: facebook/dinov2-small, image_size: 112}"
CASES = {
    "conv4": ("cifar10", _IMAGES),
    "dinov2-small": ("cifar10", (*_IMAGES, "aggregator=totals", f"learner={{name: statistics, encoder: {_DINO}}}")),
    "bert-base-chinese": (
        "work-orders",
        (*_SHORT, "scenario.proportions=[1]", "scenario.site_types=[[DEVICE, FAULT]]"),
    ),
}


def measure(work: Path, case: str) -> dict[str, float]:
    example, overrides = CASES[case]
    job, state = read_job(Path(f"examples/{example}.yaml"), overrides), work / "edge"
    image = write_pictures(state / "data/pictures", 200)[0].read_bytes()
    with System(work) as system:
        start_edge(system, state, start_cloud(system, work, job))
        system.wait_for(": finished")
        while not any(model.ended for model in served_models(state)):
            system.check()
            time.sleep(0.1)
        with SiteClient.local(state) as client:
            if job.reads_texts:
                batch = partial(client.extract, [_TEXT] * _TEXTS_IN_A_CALL)
                return _latency(partial(client.extract, [_TEXT])) | _throughput(batch, _TEXTS_IN_A_CALL)
            return _latency(partial(client.classify, image)) | _throughput(partial(client.classify, image), 1)


def _latency(call: Callable[[], object]) -> dict[str, float]:
    call()  # loads the model
    median, slow = 1000 * np.percentile(timeit.repeat(call, number=1, repeat=_CALLS), [50, 95])
    return {"median_ms": median, "p95_ms": slow}


def _throughput(call: Callable[[], object], inputs: int) -> dict[str, float]:
    calls = range(max(_CALLS // inputs, 2 * _CALLERS))
    with ThreadPoolExecutor(_CALLERS) as callers:
        seconds = timeit.timeit(lambda: list(callers.map(lambda _: call(), calls)), number=1)
    return {"inputs_per_second": len(calls) * inputs / seconds}
