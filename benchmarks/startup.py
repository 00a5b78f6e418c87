"""From starting Python to MobileNetV2's first result, against the time to import NumPy."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import race

MODEL = race.DATA / "models" / "int8" / "tf2_mobilenet_v2_1.0_224_ptq.tflite"
FIRST_RESULT = f"""
import time, numpy, armpy
start = time.perf_counter()
model = armpy.load({str(MODEL)!r})
print(time.perf_counter() - start)
model.run(numpy.zeros((1, 224, 224, 3), numpy.uint8))
"""


def seconds(cache, *arguments):
    """Those of the whole process, and those that it prints for `load`."""
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *arguments], env=os.environ | {"ARMPY_CACHE_DIR": cache}
    )
    return time.perf_counter() - start, float(output) if FIRST_RESULT in arguments else None


def main():
    commands = {
        "import numpy": ["-c", "import numpy"],
        "first result, cold": ["-c", FIRST_RESULT],
        "first result, cached": ["-c", FIRST_RESULT],
        "armpy --help": ["-c", "from armpy.cli import main; main()", "--help"],
    }
    samples = {name: [] for name in commands}
    for _ in range(7):
        with tempfile.TemporaryDirectory() as cache:
            for name, arguments in commands.items():
                samples[name].append(seconds(cache, *arguments))
    medians = {name: statistics.median(whole for whole, _ in pairs) for name, pairs in samples.items()}
    race.print_header("New process", "Seconds", "Against NumPy", "Of which `load`")
    for name, median in medians.items():
        loads = [load for _, load in samples[name] if load]
        race.print_row(
            name,
            f"{median:.3f}",
            f"{median / medians['import numpy']:.1f}",
            f"{statistics.median(loads):.3f}" if loads else "",
        )


if __name__ == "__main__":
    main()
