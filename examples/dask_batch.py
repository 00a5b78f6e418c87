"""Classifies a folder of pictures on a Dask cluster, and prints a line of CSV for each.

    python examples/dask_batch.py model.tflite pictures/ --labels labels.txt [--scheduler ADDRESS]

Without a scheduler it starts a cluster on this machine. Workers need armpy and must see the pictures at the
same path, but not the model: the network is pickled to each one, which compiles it for its own processor.
"""

import argparse
import csv
import sys
from pathlib import Path

from dask.distributed import Client

import armpy
from armpy import tools
from armpy.tools.pictures import is_picture


def classify(picture: Path, network: armpy.LoadedNetwork) -> tuple[int, float] | str:
    """The best class and its score, or what is wrong with the picture."""
    try:
        outputs = network.run(tools.read_inputs(network.inputs, [picture]))
    except armpy.ArmpyError as error:
        return str(error)
    name, info = next(iter(network.outputs.items()))
    scores = info.dequantize(outputs[name])
    return int(scores.argmax()), float(scores.max())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=Path, help="the classes' names")
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    arguments = parser.parse_args()
    pictures = sorted(filter(is_picture, arguments.folder.resolve().rglob("*")))
    if not pictures:
        parser.error(f"there are no pictures in {arguments.folder}")

    network = armpy.load(arguments.model, threads=1)  # Dask's tasks already use every core
    classes = next(iter(network.outputs.values())).size
    labels = tools.read_labels(arguments.labels, classes) if arguments.labels else range(classes)
    with Client(arguments.scheduler) if arguments.scheduler else Client(dashboard_address=None) as client:
        # Scattered, it is unpickled once on each worker. As a plain argument, it would be for each task.
        on_workers = client.scatter(network, broadcast=True, hash=False)
        results = client.gather(client.map(classify, pictures, network=on_workers, pure=False))

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["picture", "class", "score", "error"])
    for picture, result in zip(pictures, results, strict=True):
        row = ["", "", result] if isinstance(result, str) else [labels[result[0]], f"{result[1]:.4f}", ""]
        writer.writerow([picture, *row])


if __name__ == "__main__":
    try:
        main()
    except armpy.ArmpyError as error:
        sys.exit(f"error: {error}")
