"""Resampling."""

from typing import Any

import numpy as np

from armpy.backends.ref.table import computes, reals, stored
from armpy.backends.ref.windows import channels_last, in_layout
from armpy.graph import Array, Layer, layers


@computes(layers.ResizeDescriptor)
def resize(layer: Layer, x: Array) -> Array:
    descriptor: Any = layer.descriptor
    linear = descriptor.method == "linear"
    y = channels_last(reals(layer, x)[0] if linear else x, descriptor.layout)
    for axis, positions in enumerate(descriptor.positions(layer.inputs[0].info), 1):
        below, above = (y.take(whole(positions).astype(np.intp), axis) for whole in (np.floor, np.ceil))
        share = (positions % 1).astype(np.float32).reshape(-1, *[1] * (y.ndim - axis - 1))
        y = np.where(share == 0, below, below * (1 - share) + above * share) if linear else below
    return in_layout(stored(layer, y) if linear else y, descriptor.layout)
