"""Layers that multiply by weights: convolutions and fully connected."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from armpy.errors import GraphError
from armpy.graph.builder import GraphBuilder
from armpy.graph.checks import asymmetric, require, require_rank, require_real, require_same_type
from armpy.graph.core import Layer, Tensor
from armpy.graph.descriptor import Rescaling
from armpy.graph.layers.activation import FusedActivation
from armpy.graph.layers.shape import transpose
from armpy.graph.layers.spatial import through_channels_last
from armpy.graph.tensor import DataLayout, Shape, TensorInfo
from armpy.graph.window import Padding, Sizes, Window, join_shape, make_window, split_shape, to_channels_last


@dataclass(frozen=True)
class Weighted(FusedActivation):
    """The base of layers whose inputs are `(x, weights, bias=None)`.

    Float layers have one type throughout. Quantized layers have 8-bit weights, per tensor or per output
    channel, and an int32 or int64 bias in units of the input's scale times the weights'.
    """

    rescaling = Rescaling.REQUIRED
    per_axis_inputs = (1, 2)

    @property
    def filter_axis(self) -> int:
        """The axis of the weights that runs over output channels."""
        return 0

    def result(self, shape: Shape, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> TensorInfo:
        """Check the operands' types and the bias, and return the output's info."""
        require_real(x)
        require(weights.size, f"the weights must not be empty, got {weights.shape}")
        filters = weights.shape[self.filter_axis]
        if bias and bias.shape != (filters,):
            raise GraphError(f"the bias must have shape ({filters},), got {bias.shape}")
        if x.dtype.is_float:
            require_same_type(x, weights, bias or x)
            return x.with_shape(shape)
        if weights.quantization is None or weights.dtype.dtype.itemsize != 1:
            raise GraphError(f"a quantized input needs 8-bit quantized weights, got {weights}")
        if weights.quantization.axis not in (None, self.filter_axis):
            raise GraphError(f"the weights' scales must run along axis {self.filter_axis}, got {weights}")
        if bias and not bias.dtype.is_integer:
            raise GraphError(f"a quantized input needs an int32 or int64 bias, got {bias}")
        if bias and bias.quantization:
            # Files round these scales, so only a gross mismatch is a mistake.
            ratios = np.divide(bias.quantization.scales, weights.quantization.scales) / x.scale
            if bias.zero_point or abs(ratios - 1).max() > 0.02:
                raise GraphError(f"the bias must have the input's scale times the weights', got {bias}")
        return TensorInfo(shape, asymmetric(x.dtype), x.quantization)


@dataclass(frozen=True)
class Convolution(Weighted):
    """The base of convolutions that slide a window over the input."""

    stride: Sizes = 1
    padding: Padding = "valid"
    dilation: Sizes = 1
    layout: DataLayout = DataLayout.NHWC
    rank: ClassVar[int] = 4

    def window(self, x: TensorInfo, weights: TensorInfo) -> Window:
        require_rank(x, self.rank)
        require_rank(weights, self.rank, "the weights")
        extents, size = (split_shape(info.shape, self.layout)[1] for info in (x, weights))
        return make_window(extents, size, self.stride, self.dilation, self.padding)

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        extents = tuple(axis.output for axis in self.window(x, weights))
        batch, _, channels = split_shape(x.shape, self.layout)
        self.check_channels(channels, weights)
        shape = join_shape(batch, extents, weights.shape[self.filter_axis], self.layout)
        return self.result(shape, x, weights, bias)

    def check_channels(self, channels: int, weights: TensorInfo) -> None:
        depth = split_shape(weights.shape, self.layout)[2]
        require(channels == depth, f"{self.layout} weights {weights.shape} do not fit {channels} channels")

    def weights_to_channels_last(self) -> Shape:
        return to_channels_last(self.rank)

    def decompose(self, graph: GraphBuilder, layer: Layer) -> Tensor | None:
        if self.layout == DataLayout.NHWC:
            return super().decompose(graph, layer)
        _, weights, *bias = layer.inputs
        weights = transpose(graph, weights, self.weights_to_channels_last())
        return through_channels_last(graph, layer, weights, *bias)


@dataclass(frozen=True)
class Convolution2dDescriptor(Convolution):
    """Weights are (filters, height, width, channels / groups) in NHWC, and PyTorch's order in NCHW."""

    groups: int = 1

    def check_channels(self, channels: int, weights: TensorInfo) -> None:
        filters, _, depth = split_shape(weights.shape, self.layout)
        require(
            self.groups > 0 and channels == depth * self.groups and filters % self.groups == 0,
            f"{self.layout} weights {weights.shape} do not fit {channels} channels with groups={self.groups}",
        )


@dataclass(frozen=True)
class DepthwiseConvolution2dDescriptor(Convolution):
    """Filter `f` reads channel `f // multiplier`, where the multiplier is filters / channels.

    Weights are (1, height, width, filters) in NHWC, and (filters, 1, height, width) in NCHW.
    """

    @property
    def filter_axis(self) -> int:
        return 3 if self.layout == DataLayout.NHWC else 0

    def check_channels(self, channels: int, weights: TensorInfo) -> None:
        unit = weights.shape[0 if self.layout == DataLayout.NHWC else 1]
        require(
            unit == 1 and channels and weights.shape[self.filter_axis] % channels == 0,
            f"{self.layout} depthwise weights {weights.shape} do not fit {channels} channels",
        )

    def weights_to_channels_last(self) -> Shape:
        return 1, 2, 3, 0


@dataclass(frozen=True)
class FullyConnectedDescriptor(Weighted):
    """`x @ weights.T + bias` over the last axis, with weights of shape (outputs, inputs)."""

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require_rank(weights, 2, "the weights")
        require(x.shape[-1:] == weights.shape[1:], f"weights {weights.shape} do not fit input {x.shape}")
        return self.result((*x.shape[:-1], weights.shape[0]), x, weights, bias)
