"""Runs the layer tests on every target of cpu. Further arguments go to pytest."""

import platform
import subprocess
import sys

from armpy.backends.cpu.targets import host_targets

# An NCHW case reaches the same kernels as its NHWC twin, between transposes that have cases of their own.
PYTEST = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "tests/layer_tests", "--armpy-layout", "NHWC"]
FOREIGN = ["cortex-a53", "cortex-a76", "neoverse-v1"] if platform.machine() == "x86_64" else ["haswell"]
EMULATED_LAYERS = (
    "convolution2d or weighted or fully or pooling2d or arithmetic or activation or conversion or fast_paths"
)


def main():
    native = ["-p", "tests.cpu.guard_pages", "--armpy-backend", "cpu", "--armpy-option"]
    emulated = [
        "-p",
        "tests.cpu.emulated",
        "-k",
        EMULATED_LAYERS,
        "--armpy-backend",
        "emulated",
        "--armpy-option",
    ]
    runs = [[*native, f"target={name}"] for name in host_targets()]
    runs += [[*emulated, f"processor={name}"] for name in FOREIGN]
    for arguments in runs:
        result = subprocess.run(
            [*PYTEST, *arguments, *sys.argv[1:]], capture_output=True, text=True, check=False
        )
        if result.returncode:
            sys.exit(f"{result.stdout}{result.stderr}\nthe layer tests failed with {arguments[-1]}")
        print(f"{arguments[-1]}: {result.stdout.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
