"""The example jobs, which are installed with the package."""

from importlib import resources
from pathlib import Path


def examples() -> dict[str, Path]:
    folder = resources.files("protofed_examples")
    return dict(
        sorted((Path(file.name).stem, Path(str(file))) for file in folder.iterdir() if file.name.endswith(".yaml"))
    )


def locate_job(path: Path) -> Path:
    """`path` itself if it is a file. Otherwise `digits` and `examples/digits.yaml` name the installed example."""
    if not path.is_file():
        for name, example in examples().items():
            if path in (Path(name), Path("examples", example.name)):
                return example
    return path
