"""Where a model runs, in which precision, and the way there and back: for CUDA, through page-locked memory."""

import re

import numpy as np
import torch
from torch import Tensor

from eda_cli.errors import EdaError


def choose_devices(name: str) -> list[torch.device]:
    """The devices that `name` stands for: `auto` and `cuda` mean every GPU."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise EdaError(f"the device must be auto, cpu, cuda, cuda:N or mps, got {name!r}")
    if name == "cpu":
        return [torch.device("cpu")]
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    gpus += ["mps"] * torch.backends.mps.is_available()
    matching = [gpu for gpu in gpus if name in ("auto", gpu, gpu.partition(":")[0])]
    if not matching and name != "auto":
        raise EdaError(f"there is no device {name} here; use one of: {', '.join(['cpu', *gpus])}")
    return [torch.device(device) for device in matching or ["cpu"]]


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` takes bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if name != "auto":
        return name
    return "bfloat16" if _has_bfloat16(device) else "float32"


def to_tensor(array: np.ndarray, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A contiguous copy, of an array that may be read-only, flipped or big-endian."""
    tensor = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    if array.flags.carray and min(array.strides) >= 0 and array.dtype in (np.int16, np.float32):
        tensor.copy_(torch.from_numpy(array))  # on every core
    else:
        np.copyto(tensor.numpy(), array, casting="unsafe")
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_array(tensor: Tensor) -> np.ndarray:
    if not tensor.is_cuda:
        return tensor.cpu().numpy()
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor).numpy()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )
