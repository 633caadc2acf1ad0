"""A training step as a CUDA graph. At a batch of 32, launching its kernels takes longer than running them."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

ORDINARY_CALLS = 3  # cuDNN chooses its algorithms, and the optimiser makes its state.


class Graphed:
    """Calls a function that changes tensors in place, on inputs of one shape. Each call has its effect once."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._calls = function, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= ORDINARY_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            # The optimiser would warn that it is not being captured.
            with torch.cuda.stream(self._stream), warnings.catch_warnings(action="ignore"):
                self._function(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [torch.empty_like(values) for values in inputs]
            # Other threads go on pinning the next batches.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._function(*self._inputs)
        for fixed, values in zip(self._inputs, inputs, strict=True):
            fixed.copy_(values)
        self._graph.replay()
