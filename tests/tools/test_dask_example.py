import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import armpy

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_batch.py"


def test_classifies_a_folder_on_a_local_cluster(tmp_path):
    network = armpy.INetwork()
    x = network.add_input_layer(armpy.TensorInfo((1, 4, 4, 3)))
    network.add_output_layer(network.add_mean_layer(armpy.MeanDescriptor((1, 2)), x))
    armpy.save(network, tmp_path / "colour.armpy")
    colours = ["red", "lime", "blue"]
    (tmp_path / "labels.txt").write_text("\n".join(colours))
    for number, colour in enumerate(np.tile(colours, 3)):
        Image.new("RGB", (9, 7), str(colour)).save(tmp_path / f"{number}.png")
    (tmp_path / "broken.png").write_bytes(b"")

    command = [
        sys.executable,
        EXAMPLE,
        tmp_path / "colour.armpy",
        tmp_path,
        "--labels",
        tmp_path / "labels.txt",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    *rows, broken = csv.DictReader(result.stdout.splitlines())
    assert [(row["class"], row["score"]) for row in rows] == [(colour, "1.0000") for colour in colours * 3]
    assert "cannot read the picture" in broken["error"]
