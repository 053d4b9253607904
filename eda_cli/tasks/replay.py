"""CUDA graphs, for a network of fixed input size whose kernels finish faster than Python can start them."""

import threading
from typing import Any

import torch
from torch import Tensor, nn


class Replayed:
    """Stands in for a frozen network on a CUDA device, in inference mode."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._recordings: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._lock = threading.Lock()  # every call passes through the same buffers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)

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
