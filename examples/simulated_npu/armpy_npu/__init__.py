"""An armpy backend for a simulated int8 accelerator, with memory of its own and a compiler of subgraphs."""

import contextlib
from types import MappingProxyType

import armpy
from armpy_npu import compiler
from armpy_npu.device import Device


class NpuTensorHandle(armpy.TensorHandle):
    def __init__(self, info, device):
        super().__init__(info)
        self.device, self.buffer = device, device.allocate(info.shape, info.dtype)

    def write(self, array):
        self.device.view(self.buffer)[...] = array

    def read(self):
        return self.device.view(self.buffer).copy()


class NpuWorkload(armpy.Workload):
    def __init__(self, device, program):
        self.device, self.program = device, program

    def execute(self):
        self.device.run(self.program)


class NpuWorkloadFactory(armpy.WorkloadFactory):
    def __init__(self, device):
        self.device = device

    def create_tensor_handle(self, info):
        with _reporting_full_memory():
            return NpuTensorHandle(info, self.device)

    def create_workload(self, subgraph, inputs, outputs):
        tensors, handles = subgraph.inputs + subgraph.outputs, [*inputs, *outputs]
        edges = {tensor: handle.buffer for tensor, handle in zip(tensors, handles, strict=True)}
        with _reporting_full_memory():
            return NpuWorkload(self.device, compiler.compile_subgraph(self.device, subgraph, edges))


class NpuBackend(armpy.Backend):
    id = "npu"
    api_version = 1
    host_memory = False
    default_options = MappingProxyType({"memory_bytes": 32 << 20})

    def describe(self):
        return "a simulated int8 accelerator"

    def why_unsupported(self, layer):
        return compiler.why_unsupported(layer)

    def create_workload_factory(self, options):
        size = options["memory_bytes"]
        if not isinstance(size, int) or size < 1:
            raise armpy.BackendError(f"npu's memory_bytes must be a positive integer, got {size!r}")
        return NpuWorkloadFactory(Device(size))


@contextlib.contextmanager
def _reporting_full_memory():
    try:
        yield
    except MemoryError as error:
        raise armpy.BackendError(f"the network does not fit npu: {error}; raise memory_bytes") from None


@armpy.hookimpl
def armpy_backends():
    return [NpuBackend()]
