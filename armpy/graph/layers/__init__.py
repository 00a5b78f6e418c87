"""Every built-in layer type, by family."""

from armpy.graph.layers.activation import ActivationDescriptor
from armpy.graph.layers.blocks import DepthToSpaceDescriptor
from armpy.graph.layers.conversion import (
    CastDescriptor,
    DequantizeDescriptor,
    QuantizeDescriptor,
    ReinterpretDescriptor,
)
from armpy.graph.layers.convolution import (
    Convolution2dDescriptor,
    DepthwiseConvolution2dDescriptor,
    FullyConnectedDescriptor,
)
from armpy.graph.layers.elementwise import ElementwiseBinaryDescriptor
from armpy.graph.layers.joining import ConcatDescriptor, PadDescriptor
from armpy.graph.layers.normalization import BatchNormalizationDescriptor, SoftmaxDescriptor
from armpy.graph.layers.pooling import Pooling2dDescriptor
from armpy.graph.layers.reduction import MeanDescriptor
from armpy.graph.layers.shape import ReshapeDescriptor, SqueezeDescriptor, TransposeDescriptor

__all__ = [
    "ActivationDescriptor",
    "BatchNormalizationDescriptor",
    "CastDescriptor",
    "ConcatDescriptor",
    "Convolution2dDescriptor",
    "DepthToSpaceDescriptor",
    "DepthwiseConvolution2dDescriptor",
    "DequantizeDescriptor",
    "ElementwiseBinaryDescriptor",
    "FullyConnectedDescriptor",
    "MeanDescriptor",
    "PadDescriptor",
    "Pooling2dDescriptor",
    "QuantizeDescriptor",
    "ReinterpretDescriptor",
    "ReshapeDescriptor",
    "SoftmaxDescriptor",
    "SqueezeDescriptor",
    "TransposeDescriptor",
]
