"""Operators that resample pictures, or trade their space for channels or batch."""

import numpy as np
import tflite

from armpy.errors import ParseError
from armpy.graph import Tensor, layers
from armpy.graph.layers.resize import Coordinates
from armpy.parsers.tflite.converter import Operator, converts

MAX_LISTED_POSITIONS = 1 << 16


@converts("RESIZE_BILINEAR")
def resize_bilinear(op: Operator) -> Tensor:
    options, x = op.options(tflite.ResizeBilinearOptions), op.input(0)
    if options.align_corners and options.half_pixel_centers:
        raise ParseError("the options align_corners and half_pixel_centers exclude each other")
    coordinates = _coordinates(options.align_corners, options.half_pixel_centers)
    fixed_point = x.dtype.dtype.kind == "i"
    return op.add(
        layers.ResizeDescriptor(op.integers(1, 2), "linear", coordinates, fixed_point=fixed_point), x
    )


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(op: Operator) -> Tensor:
    options, x, size = op.options(tflite.ResizeNearestNeighborOptions), op.input(0), op.integers(1, 2)
    coordinates = _coordinates(options.align_corners, options.half_pixel_centers)
    if options.align_corners and options.half_pixel_centers:
        coordinates = tuple(map(_shifted_corners, x.shape[1:3], size))
    descriptor = layers.ResizeDescriptor(
        size, "nearest", coordinates, "floor" if coordinates == "asymmetric" else "half_up"
    )
    return op.add(descriptor, x)


def _coordinates(align_corners: bool, half_pixel_centers: bool) -> Coordinates:
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


def _shifted_corners(extent: int, size: int) -> tuple[float, ...]:
    """Both options at once: the scale of aligned corners, applied to the centres of pixels."""
    if not 0 < size <= MAX_LISTED_POSITIONS:
        raise ParseError(f"the size must be from 1 to {MAX_LISTED_POSITIONS} with these options, got {size}")
    scale = np.float32(extent - 1) / np.float32(size - 1) if size > 1 else np.float32(extent)
    return tuple(((np.arange(size, dtype=np.float32) + 0.5) * scale).tolist())


@converts("DEPTH_TO_SPACE")
def depth_to_space(op: Operator) -> Tensor:
    return op.add(
        layers.DepthToSpaceDescriptor(op.options(tflite.DepthToSpaceOptions).block_size), *op.inputs
    )


@converts("SPACE_TO_DEPTH")
def space_to_depth(op: Operator) -> Tensor:
    return op.add(
        layers.SpaceToDepthDescriptor(op.options(tflite.SpaceToDepthOptions).block_size), *op.inputs
    )


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operator) -> Tensor:
    return op.add(layers.SpaceToBatchNdDescriptor(op.integers(1), op.pairs(2)), op.unscaled_input(0))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operator) -> Tensor:
    return op.add(layers.BatchToSpaceNdDescriptor(op.integers(1), op.pairs(2)), op.input(0))
