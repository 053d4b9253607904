"""Where a model runs, in which precision, and under which of torch's switches."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from eda_cli.errors import EdaError
from eda_cli.switches import HeldSwitches

CPU = torch.device("cpu")

NO_MEMORY = re.compile("(out of|allocate|not enough) memory|bad_alloc|ALLOC_FAILED|could not create a primitive$")


def choose_devices(name: str) -> list[torch.device]:
    """The devices that `name` stands for: `auto` and `cuda` mean every CUDA GPU.

    Apple's GPU has to be asked for, because torch lacks operations on it that the models need.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise EdaError(f"the device must be auto, cpu, cuda, cuda:N or mps, got {name!r}")
    if name == "cpu":
        return [CPU]
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if name == "auto":
        return [torch.device(gpu) for gpu in gpus] or [CPU]
    gpus += ["mps"] * torch.backends.mps.is_available()
    matching = [torch.device(gpu) for gpu in gpus if name in (gpu, gpu.partition(":")[0])]
    if not matching:
        raise EdaError(f"there is no device {name} here; use one of: {', '.join(['cpu', *gpus])}")
    return matching


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` takes bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if name != "auto":
        return name
    return "bfloat16" if has_bfloat16(device) else "float32"


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an exception of its own. The CPU's, Apple's, oneDNN and cuBLAS say so in words."""
    is_said = isinstance(error, RuntimeError) and NO_MEMORY.search(str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(is_said)


@HeldSwitches
def steady_switches() -> Iterator[None]:
    """torch's global switches as repeatable results need them."""
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for owner, name, wanted in _switches():
            if (found := getattr(owner, name)) != wanted and found != "none":
                undo.callback(setattr, owner, name, found)
                setattr(owner, name, wanted)
        yield


def _switches() -> Iterator[tuple[object, str, bool | str]]:
    """The same algorithms on every run, and float32 that is not rounded to fewer bits."""
    backends: Any = torch.backends
    cudnn, mkldnn, products = backends.cudnn, backends.mkldnn, backends.cuda.matmul
    yield from ((cudnn, "enabled", True), (cudnn, "benchmark", False), (cudnn, "deterministic", True))
    yield mkldnn, "enabled", True
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        yield from ((cudnn, "allow_tf32", False), (products, "allow_tf32", False))
        return
    with suppress(RuntimeError):  # torch.compile reads the older switch, which raises once the two disagree
        if cudnn.allow_tf32:
            yield cudnn, "allow_tf32", False
    yield from ((owner, "fp32_precision", "ieee") for owner in (cudnn.conv, products, mkldnn.conv, mkldnn.matmul))


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Outside any autocast or default device of the calling thread, and under steady switches."""
    on_cpu = nullcontext() if torch.get_default_device() == CPU else CPU
    with steady_switches, on_cpu, torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False):
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16 without emulating it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )


class Replayed:
    """A frozen network as a CUDA graph, for one whose kernels finish faster than Python can start them."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._recordings: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._lock = threading.Lock()  # every call passes through the same buffers

    def __call__(self, *inputs: Tensor) -> Tensor:
        with self._lock, torch.cuda.device(inputs[0].device):
            if inputs[0].shape not in self._recordings:
                self._recordings[inputs[0].shape] = self._record([each.clone() for each in inputs])
            graph, buffers, output = self._recordings[inputs[0].shape]
            for buffer, values in zip(buffers, inputs, strict=True):
                buffer.copy_(values)
            graph.replay()
            result = output.clone()
            torch.cuda.current_stream().synchronize()
        return result

    def _record(self, buffers: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        self._network(*buffers)  # libraries set themselves up in a first call, which cannot be recorded
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            output = self._network(*buffers)
        return graph, buffers, output
