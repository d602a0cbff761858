"""Small image data sets that a network tells apart at once."""

import numpy as np
from PIL import Image

CLASSES = ("rows", "columns", "dots")


def picture(kind, random):
    pixels = random.integers(0, 60, (24, 24), dtype=np.uint8)
    marks = {"rows": np.s_[::4], "columns": np.s_[:, ::4], "dots": np.s_[::4, ::4]}
    pixels[random.random((24, 24)) < 0.5 if kind == "noise" else marks[kind]] += 190
    return pixels


def write_classes(folder, classes=CLASSES, count=12, seed=0):
    random = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(picture(name, random)).save(folder / name / f"{number}.png")
    return folder
