"""The decisions about devices, against a faked torch.cuda. No test here touches a GPU."""

import errno
import os
from dataclasses import dataclass, field

import pytest
import torch

from edge_service import hardware
from edge_service.hardware import Neighbours, choose_device
from protofed import storage
from protofed.errors import BadInput

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider passing"
ILLEGAL_ADDRESS = RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging consider passing")


@dataclass
class Gpu:
    name: str = "NVIDIA L4"
    capability: tuple[int, int] = (8, 9)
    errors: list[Exception] = field(default_factory=list)
    """What its next kernels raise."""
    kernels: int = 0

    def run(self):
        self.kernels += 1
        if self.capability < (7, 5):
            raise RuntimeError(NO_KERNEL)
        if self.errors:
            raise self.errors.pop(0)


def v100():
    return Gpu("Tesla V100", (7, 0))


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """The machine's GPUs: none, until the test adds some. torch's settings are put back afterwards."""
    found, ones, cuda = [], torch.ones, torch.backends.cuda

    def run_kernel(*size, device):
        if not found:
            raise RuntimeError("Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU")
        found[device.index].run()
        return ones(*size)

    monkeypatch.setattr(torch, "ones", run_kernel)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    for name, fake in {
        "is_available": lambda: bool(found),
        "device_count": lambda: len(found),
        "get_arch_list": lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"],
        "get_device_name": lambda gpu: found[torch.device(gpu).index].name,
        "get_device_capability": lambda gpu: found[torch.device(gpu).index].capability,
        "set_device": lambda gpu: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    for name in ("_DEVICE_NODES", "_MOUNTED_DRIVER"):
        monkeypatch.setattr(hardware, name, tmp_path, raising=False)
    monkeypatch.setattr(os, "environ", {"TMPDIR": str(tmp_path)})
    for name in ("allow_tf32", "benchmark", "deterministic"):
        monkeypatch.setattr(torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
    forget_turn = getattr(getattr(hardware, "_claim_turn", None), "cache_clear", lambda: None)
    forget_turn()
    yield found
    forget_turn()
    choose_device("cpu")
    torch.set_deterministic_debug_mode("default")
    for enable in (cuda.enable_flash_sdp, cuda.enable_mem_efficient_sdp, cuda.enable_cudnn_sdp):
        enable(True)


@pytest.mark.parametrize(("count", "expected"), [(0, "cpu"), (2, "cuda:0")])
def test_cuda_is_chosen_when_present(gpus, count, expected, caplog):
    gpus += [Gpu() for _ in range(count)]
    assert (str(choose_device("auto")), hardware.gpu_trouble("auto"), caplog.text) == (expected, "", "")


@pytest.mark.parametrize("wanted", ["cuda:7", "gpu", "cuda:", "cuda:-1"])
def test_an_unknown_device_is_refused_with_the_choices(gpus, wanted):
    gpus.append(Gpu())
    with pytest.raises(BadInput, match=f"no device '{wanted}': choose from auto, cpu, cuda, cuda:0$"):
        choose_device(wanted)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (v100, "cuda:0 (Tesla V100) has compute capability 7.0, and this build of torch needs 7.5 or later"),
        (lambda: Gpu(errors=[ILLEGAL_ADDRESS] * 3), "(CUDA error: an illegal memory access was encountered)"),
        (lambda: Gpu(errors=[torch.OutOfMemoryError("CUDA out of memory")] * 3), "out of memory"),
    ],
)
def test_a_gpu_that_runs_no_kernel_is_not_chosen(gpus, make, reason, caplog):
    gpus.append(make())
    assert str(choose_device("auto")) == "cpu"
    assert reason in hardware.gpu_trouble("auto")
    assert reason in caplog.text
    for wanted in ("cuda", "CUDA:0"):
        with pytest.raises(BadInput, match="--device cpu") as refusal:
            choose_device(wanted)
        assert reason in str(refusal.value)


def test_asking_for_cuda_without_a_driver_names_the_driver(gpus):
    with pytest.raises(BadInput, match=r"Found no NVIDIA driver on your system\).* driver 580 or later"):
        choose_device("cuda")


def test_replicas_take_the_usable_gpus_in_turn(gpus):
    gpus += [Gpu(), v100(), Gpu()]
    assert [choose_device("auto", replica).index for replica in (1, 2, 3, 4)] == [0, 2, 0, 2]
    assert (choose_device("cuda", 2).index, choose_device("cuda:0", 2).index) == (2, 0)


def test_an_edge_touches_no_gpu_but_its_own_unless_that_fails(gpus, caplog):
    gpus += [Gpu(), Gpu(), Gpu(errors=[ILLEGAL_ADDRESS])]
    choose_device("auto", 2)
    assert [gpu.kernels for gpu in gpus] == [0, 1, 0]
    assert (choose_device("auto", 3).index, hardware.gpu_trouble("auto")) == (0, "")
    assert "cuda:2 cannot run a kernel" in caplog.text


def test_edges_that_are_no_replicas_take_the_gpus_as_they_start(gpus, tmp_path):
    gpus += [Gpu(), Gpu()]
    folder = storage.make_folder(tmp_path / f"protofed-edges-{os.getuid()}")
    with storage.try_lock(folder / "1.gpu-turn"):
        assert choose_device("auto").index == 1
    assert storage.is_locked(folder / "2.gpu-turn")


def test_a_gpu_is_chosen_where_no_turn_can_be_noted(gpus):
    gpus += [Gpu(), Gpu()]
    os.environ["TMPDIR"] = os.devnull
    assert choose_device("auto").index == 0


def test_cuda_computes_in_float32_and_repeatably(gpus):
    choose_device("auto")
    assert not torch.are_deterministic_algorithms_enabled()  # a CPU's results stay as they were
    gpus.append(Gpu())
    choose_device("auto")
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    assert (cudnn.allow_tf32, cuda.matmul.allow_tf32, cudnn.benchmark, cudnn.deterministic) == (0, 0, 0, 1)
    assert (torch.get_deterministic_debug_mode(), os.environ["CUBLAS_WORKSPACE_CONFIG"]) == (1, ":4096:8")
    assert (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()) == (0, 0, 1)


@pytest.mark.parametrize(
    ("variables", "files", "reason"),
    [
        ({"PROTOFED_EXPECT_GPU": "true"}, [], "driver 580"),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, [], "driver 580"),
        ({}, ["nvidia0"], "driver 580"),
        ({}, ["nvidia0", "libcuda.so.1"], "LD_LIBRARY_PATH does not name"),
        ({"PROTOFED_EXPECT_GPU": "true", "CUDA_VISIBLE_DEVICES": ""}, [], "CUDA_VISIBLE_DEVICES hides"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["nvidia0"], ""),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, [], ""),
    ],
)
def test_an_edge_that_was_given_a_gpu_says_why_it_is_on_the_cpu(gpus, tmp_path, caplog, variables, files, reason):
    os.environ.update(variables)
    for name in files:
        (tmp_path / name).touch()
    assert str(choose_device("auto")) == "cpu"
    assert (bool(caplog.text), reason in caplog.text) == (bool(reason), True)
    gpus.append(Gpu())  # too late for this process
    trouble = hardware.gpu_trouble("auto")
    assert (bool(trouble), reason in trouble, hardware.gpu_trouble("cpu")) == (bool(reason), True, "")


@pytest.mark.parametrize(
    "errors",
    [
        [],
        [RuntimeError("CUDA error: invalid configuration argument")],
        [torch.OutOfMemoryError("tried to allocate 2 MiB")] * 9,
        [RuntimeError("CUDA error: out of memory")] * 9,
    ],
)
def test_a_passing_error_or_a_full_gpu_is_no_loss(gpus, errors):
    gpus.append(Gpu(errors=errors))
    hardware.require_alive(torch.device("cuda:0"))


def test_a_gpu_that_fails_every_kernel_is_lost(gpus):
    gpus.append(Gpu(errors=[ILLEGAL_ADDRESS] * 9))
    hardware.require_alive(torch.device("cpu"))
    assert gpus[0].kernels == 0
    with pytest.raises(hardware.DeviceLost, match=r"cuda:0 has stopped working \(CUDA error: an illegal .*\): restart"):
        hardware.require_alive(torch.device("cuda:0"))


def test_edges_on_one_host_share_its_cores_until_they_end(tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    edges = [Neighbours(tmp_path) for _ in range(3)]
    assert edges[0].fair_threads() == 4
    edges.pop()._lock.close()
    assert edges[0].fair_threads() == 6


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EFBIG, errno.EROFS])
@pytest.mark.parametrize(
    "failing", ["protofed.storage.make_folder", "protofed.storage.try_lock", "pathlib.Path.rename"]
)
def test_an_edge_that_cannot_write_counts_itself_and_the_others(tmp_path, monkeypatch, code, failing):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    other = Neighbours(tmp_path)
    with monkeypatch.context() as full:
        full.setattr(failing, fail)
        edge = Neighbours(tmp_path)
        assert (edge.fair_threads(), Neighbours(tmp_path / "new").fair_threads()) == (6, 12)
    assert (edge.fair_threads(), other.fair_threads()) == (6, 6)
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".edge"}
