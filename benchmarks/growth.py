"""How load time and memory grow with the network, and with use. Each row is measured in a new process."""

import gc
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import armpy
from benchmarks import generated, race
from tests.tflite import writer

MEGABYTE = 1e6


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss / MEGABYTE


def write_chain(path, layers, width):
    model = generated.Model("float32")
    weights = (model.constant(width, width, spread=width**-0.5) for _ in range(layers))
    x = model.input(1, width)
    for matrix in weights:
        x = model.op("FULLY_CONNECTED", x, matrix, None, fused_activation_function="RELU")
    sys.setrecursionlimit(100_000)  # the writer walks a graph recursively
    path.write_bytes(writer.write(x))


def load(path):
    armpy.load(generated.perceptron())
    before, start = resident(), time.perf_counter()
    model = armpy.load(path)
    seconds = time.perf_counter() - start
    model.run(*race.sample_inputs(model))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MEGABYTE
    return f"{seconds:.2f}", f"{peak - before:.0f}", f"{resident() - before:.1f}"


def repeat(count, reload):
    data = generated.mobilenet_v2("int8", 0.35, 32)
    model, x = armpy.load(data), np.zeros((1, 32, 32, 3), np.int8)
    for times in (count // 10, count):
        before, start = resident(), time.perf_counter()
        for _ in range(times):
            if reload:
                model.close()
                model = armpy.load(data)
            model.run(x)
    return f"{time.perf_counter() - start:.2f}", "", f"{resident() - before:.1f}"


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    race.print_header("Case", "Seconds", "Peak, MB", "Kept, MB")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ARMPY_CACHE_DIR"], path = folder, Path(folder, "chain.tflite")
        for layers, width in [(500, 16), (5000, 16), (60, 2048)]:
            in_new_process(write_chain, path, layers, width)
            race.print_row(
                f"load {layers:,} layers, {path.stat().st_size / MEGABYTE:,.1f} MB",
                *in_new_process(load, path),
            )
        race.print_row("100,000 runs", *in_new_process(repeat, 100_000, False))
        race.print_row("500 loads and closes", *in_new_process(repeat, 500, True))


if __name__ == "__main__":
    main()
