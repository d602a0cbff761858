"""Regenerate the gRPC stubs in shared/protofed/wire/v1 or, with --check, fail if they differ from the protos."""

import os
import sys
import tempfile
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
STUBS = ROOT / "shared" / "protofed" / "wire" / "v1"


def generate() -> dict[str, str]:
    """The text of each stub, by file name."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for the mypy plug-ins
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{kind}_out={scratch}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{scratch}" for kind in ("mypy", "mypy_grpc")]
        includes = [f"-I{PROTOS}", f"-I{resources.files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *includes, *outputs, *map(str, sorted(PROTOS.rglob("*.proto")))]):
            sys.exit(1)
        # protoc derives imports from the proto package, which is not where the stubs live.
        return {
            path.name: path.read_text("utf-8").replace("from protofed.v1 import", "from protofed.wire.v1 import")
            for path in Path(scratch).rglob("*_pb2*")
            if not path.name.startswith("model_pb2_grpc")  # model.proto has no service
        }


def main() -> None:
    stubs = generate()
    if "--check" in sys.argv:
        if stubs != {path.name: path.read_text("utf-8") for path in STUBS.glob("*_pb2*")}:
            sys.exit("The stubs differ from the protos: run `make protos`.")
        return
    for path in STUBS.glob("*_pb2*"):
        path.unlink()
    for name, text in stubs.items():
        (STUBS / name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
