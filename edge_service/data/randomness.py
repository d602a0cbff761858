"""All randomness derives from the job's seed and a purpose, so that a repeated step draws the same numbers."""

import hashlib
import json

import numpy as np


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()))
