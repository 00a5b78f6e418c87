"""A subgraph as an object file that a C program calls: no interpreter, no heap, one arena."""

from typing import NamedTuple

import numpy as np

from armpy.backends.api import ALIGNMENT
from armpy.backends.cpu.builder import PTR, VOID, Builder, Pointer, Type, Value
from armpy.backends.cpu.compiler import generate
from armpy.backends.cpu.executable import ARENA, FIRST_EDGE, SLACK, WEIGHTS
from armpy.backends.cpu.machine import Machine
from armpy.backends.cpu.runner import run_steps
from armpy.graph import Array, Subgraph

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int64)


class Standalone(NamedTuple):
    code: bytes
    arena_bytes: int
    fault_messages: list[str]
    faults_offset: int  # in the arena, of an int32 for each message that is nonzero if it applies


def compile_standalone(subgraph: Subgraph, state_count: int, machine: Machine, name: str) -> Standalone:
    """Defines `name_run(inputs, outputs, arena)` and `name_reset(arena)`. The last edges are the states."""
    module, executable = generate(subgraph, machine.target)
    module.exports.clear()
    inputs, outputs = (len(side) - state_count for side in (subgraph.inputs, subgraph.outputs))
    states = [tensor.info for tensor in subgraph.inputs[inputs:]]
    # The arena holds the temporaries, the states, their next values and the faults.
    sizes = [
        executable.arena_bytes + SLACK,
        *(info.nbytes for info in states * 2),
        4 * len(executable.fault_messages),
    ]
    _, *offsets, faults, total = np.cumsum(
        [0, *(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)]
    ).tolist()
    current, following = offsets[:state_count], offsets[state_count:]

    b = Builder(inputs=PTR, outputs=PTR, arena=PTR)
    arena = Pointer(b.parameters["arena"], _BYTE)
    given = {side: Pointer(b.parameters[side], _WORD) for side in ("inputs", "outputs")}
    edges = [
        *((given["inputs"] + at).load_as(PTR) for at in range(inputs)),
        *((arena + offset).address for offset in current),
        *((given["outputs"] + at).load_as(PTR) for at in range(outputs)),
        *((arena + offset).address for offset in (*following, faults)),
    ]
    bases = b.stack_array(FIRST_EDGE + len(edges), _WORD)
    for at, base in {
        ARENA: arena.address,
        WEIGHTS: Value(b, PTR, "@weights"),
        **dict(enumerate(edges, FIRST_EDGE)),
    }.items():
        (bases + at).store(base)
    run_steps(b, Value(b, PTR, "@steps"), 0, len(executable.steps), bases.address)
    for info, to, source in zip(states, current, following, strict=True):
        _copy(b, arena + to, (arena + source).address, info.nbytes)
    module.define(f"{name}_run", b, export=True)
    module.add(_constant("weights", executable.weights))

    b = Builder(arena=PTR)
    for index, (info, offset) in enumerate(zip(states, current, strict=True)):
        module.add(_constant(f"state.{index}", info.quantize(np.zeros(info.size))))
        _copy(
            b, Pointer(b.parameters["arena"], _BYTE) + offset, Value(b, PTR, f"@state.{index}"), info.nbytes
        )
    module.define(f"{name}_reset", b, export=True)
    return Standalone(machine.compile(module), total, executable.fault_messages, faults)


def _copy(b: Builder, destination: Pointer, source: Value, size: int) -> None:
    b.call(
        "llvm.memcpy.p0.p0.i64", VOID, destination.address, source, b.index(size), b.constant(Type("i1"), 0)
    )


def _constant(name: str, values: Array) -> str:
    text = "\\" + values.tobytes().hex("\\") if values.size else ""
    return f'@{name} = internal constant [{values.nbytes} x i8] c"{text}", align {ALIGNMENT}'
