"""Kernels with their arguments set, ready to enqueue."""

from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from armpy.backends.cl.devices import Device
from armpy.backends.cl.memory import Layout, upload
from armpy.backends.cl.source import Launch, ceiling


class Command(NamedTuple):
    title: str
    kernel: cl.Kernel
    items: tuple[int]
    group: tuple[int]
    arguments: list[cl.Buffer]  # a kernel does not keep them alive

    @staticmethod
    def of(launch: Launch, kernel: cl.Kernel, layout: Layout, device: Device) -> "Command":
        places = [layout.place(view.buffer) for view in launch.views]
        arguments = [upload(device, launch.plan([x.start for x in places])), *(x.memory for x in places)]
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        group = launch.source.group
        return Command(launch.title, kernel, (ceiling(launch.items, group) * group,), (group,), arguments)


def enqueue(queue: cl.CommandQueue, commands: Sequence[Command]) -> list[cl.Event]:
    return [cl.enqueue_nd_range_kernel(queue, x.kernel, x.items, x.group) for x in commands]


def seconds_on_device(device: Device, commands: Sequence[Command]) -> list[float]:
    """Run the commands to their end, on a queue of their own, since profiling slows a queue down."""
    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    events = enqueue(queue, commands)
    queue.finish()
    return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
