"""Loads compiled code into the process, and keeps the threads that help to run it."""

import ctypes
import functools
import hashlib
import itertools
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import __version__ as llvmlite_version
from llvmlite import binding

from armpy.backends.api import aligned_zeros
from armpy.backends.cache import read_entry, write_entry


class CALL:
    """The 64-bit words that describe one call of `run`. The addresses of the edges' pointers follow them."""

    STEPS, FIRST, STOP, BASES, POOL, EDGES, CELLS = range(7)


class POOL:
    """The 64-bit words that threads share. Those with different writers are on different cache lines."""

    LINE = 16
    THREADS, STEP, BASES = range(3)
    BUSY, UNFINISHED, CLAIMS = LINE, 2 * LINE, 3 * LINE


_library_numbers = itertools.count()


@functools.cache
def generator_digest() -> bytes:
    """Covers everything but the network that compiled code depends on."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{llvmlite_version} {np.__version__} {binding.get_process_triple()}".encode())
    for part in ("graph", "backends/codegen", "backends/cpu"):
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def link(code: bytes, *symbols: str) -> Any:
    """Maps each symbol to its address, for as long as the result is kept."""
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        library.export_symbol(symbol)
    return library.link(_linker(), f"armpy{next(_library_numbers)}")


@functools.cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler()


class Runner:
    """The native `run` and `work` of `runner.py`. They stay loaded, as workers may be inside them at exit."""

    def __init__(self, target_name: str) -> None:
        key = hashlib.sha256(generator_digest() + target_name.encode()).hexdigest()
        if cached := read_entry(key):
            code = cached[0].tobytes()
        else:
            from armpy.backends.cpu.machine import Machine
            from armpy.backends.cpu.runner import runner_module

            machine = Machine.host(target_name)
            write_entry(key, [code := machine.compile(runner_module(machine.target))])
        library = _immortal(link(code, "run", "work"))
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["run"])
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library["work"])


class Pool:
    """Workers are Python threads that spin in native code during a run, and sleep on a lock between runs."""

    def __init__(self, runner: Runner, threads: int) -> None:
        self._runner, self._threads = runner, threads
        self._words = _immortal(aligned_zeros(8 * (POOL.CLAIMS + threads * POOL.LINE)).view(np.int64))
        self.address = self._words.ctypes.data
        self.sleepers: list[Any] = []  # calling one wakes it
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def wake(self) -> None:
        try:
            while True:
                self.sleepers.pop()()
        except IndexError:
            pass

    def _reset(self) -> None:
        """No worker exists, at first or after a fork. Each starts when it is first woken."""
        self._words[:] = 0
        self._words[POOL.THREADS] = self._threads
        self.sleepers[:] = [functools.partial(self._start, thread) for thread in range(1, self._threads)]

    def _start(self, thread: int) -> None:
        threading.Thread(target=self._serve, args=[thread], name=f"armpy-cpu-{thread}", daemon=True).start()

    def _serve(self, thread: int) -> None:
        alarm = threading.Lock()
        while alarm.acquire():
            self._runner.work(self.address, thread)
            self.sleepers.append(alarm.release)


def _immortal(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


runner_for = functools.cache(Runner)
pool_for = functools.cache(Pool)
