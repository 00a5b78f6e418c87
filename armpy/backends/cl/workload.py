"""Compiles subgraphs for one device, and runs them."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import pyopencl as cl

from armpy.backends.api import KernelTime, TensorHandle, Workload, WorkloadFactory
from armpy.backends.cl.commands import Command, enqueue, seconds_on_device
from armpy.backends.cl.devices import Device, choose_device, driver_calls, is_forked, keep_in_forks
from armpy.backends.cl.loops import plan_loop
from armpy.backends.cl.memory import DeviceTensor, Layout, Queue
from armpy.backends.cl.parameters import Parameters, Target, for_cpu, for_gpu
from armpy.backends.cl.products import PackedWeights, Product, plan_product
from armpy.backends.cl.source import Launch
from armpy.backends.cl.tuner import Tuner
from armpy.backends.codegen.fusion import fuse
from armpy.backends.codegen.lowering import lower
from armpy.backends.codegen.program import Loop, Operation, Program
from armpy.errors import BackendError, RunError
from armpy.graph import DataType, Subgraph, TensorInfo


class OpenClFactory(WorkloadFactory):
    def __init__(self, options: Mapping[str, Any]) -> None:
        if not isinstance(options["tune"], bool):
            raise BackendError(f"cl's option 'tune' must be True or False, got {options['tune']!r}")
        self._tune = options["tune"]
        with driver_calls():
            device = choose_device(options["platform"], options["device"])
            self._queue = Queue(device)
        parameters = _parameters(options["parameters"], device)
        self._target = Target(parameters, device.compute_units, device.most_group, device.local_bytes)
        self._tuner = Tuner(device, parameters)

    def create_tensor_handle(self, info: TensorInfo) -> DeviceTensor:
        with driver_calls():
            return DeviceTensor(info, self._queue)

    def create_workload(
        self, subgraph: Subgraph, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> Workload:
        return self.compile(fuse(lower(subgraph)), inputs, outputs)

    def compile(
        self, program: Program, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> Workload:
        results = cast(list[DeviceTensor], list(outputs))
        if program.faults:
            results.append(self.create_tensor_handle(TensorInfo((program.faults.size,), DataType.INT32)))
        tensors = cast(list[DeviceTensor], list(inputs)) + results
        edges = {buffer: tensor.memory for buffer, tensor in zip(program.edges, tensors, strict=True)}
        device, operations = self._queue.device, program.operations
        with driver_calls():
            layout = Layout(device, operations, edges)
            if self._tune:
                self._tuner.tune([x for x in operations if isinstance(x, Product)], self._target)
            commands = [
                Command.of(launch, kernel, layout, device) for launch, kernel in self._build(operations)
            ]
        return OpenClWorkload(
            self._queue, operations, commands, results, program.fault_messages, layout.arena_bytes
        )

    def close(self) -> None:
        if not is_forked():
            with driver_calls():
                self._queue.wait()
        self._queue.unread.clear()

    def _build(self, operations: Sequence[Operation]) -> list[tuple[Launch, cl.Kernel]]:
        device, target, packed = self._queue.device, self._target, PackedWeights()
        while True:
            launches = [self._plan(operation, target, packed) for operation in operations]
            pairs = list(zip(launches, device.kernels([launch.source for launch in launches]), strict=True))
            limits = [most for x, kernel in pairs if (most := device.most_group_of(kernel)) < x.source.group]
            if not limits:
                return pairs
            target = target._replace(most_group=min(limits))

    def _plan(self, operation: Operation, target: Target, packed: PackedWeights) -> Launch:
        if isinstance(operation, Loop):
            return plan_loop(operation, target)
        assert isinstance(operation, Product)
        return plan_product(operation, self._tuner.tile(operation, target), target, packed)


class OpenClWorkload(Workload):
    def __init__(
        self,
        queue: Queue,
        operations: Sequence[Operation],
        commands: list[Command],
        results: list[DeviceTensor],
        fault_messages: list[str],
        arena_bytes: int,
    ) -> None:
        """With `fault_messages`, the last of the `results` is their flags."""
        self._queue, self._commands, self._results = queue, commands, results
        self._fault_messages, self.arena_bytes = fault_messages, arena_bytes
        self._work = [(operation.layers, operation.macs) for operation in operations]
        keep_in_forks(self)

    def execute(self) -> None:
        with driver_calls():
            enqueue(self._queue.commands, self._commands)
        self._conclude()

    def profile(self) -> list[KernelTime]:
        with driver_calls():
            self._queue.wait()
            times = seconds_on_device(self._queue.device, self._commands)
        self._conclude()
        return [
            KernelTime(command.title, layers, seconds, macs)
            for command, (layers, macs), seconds in zip(self._commands, self._work, times, strict=True)
        ]

    def _conclude(self) -> None:
        for tensor in self._results:
            tensor.changed()
        if self._fault_messages:
            for flag, message in zip(self._results[-1].read(), self._fault_messages, strict=True):
                if flag:
                    raise RunError(message)


def _parameters(option: object, device: Device) -> Parameters:
    if isinstance(option, Parameters):
        option.check()
        return option
    if option not in (None, "cpu", "gpu"):
        raise BackendError(f'cl\'s option \'parameters\' must be "cpu" or "gpu", got {option!r}')
    if option == "cpu" or (option is None and device.is_cpu):
        return for_cpu(max(width for width in (4, 8, 16) if width <= max(device.vector_width, 4)))
    return for_gpu()
