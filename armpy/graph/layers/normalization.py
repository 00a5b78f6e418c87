"""Normalization and softmax."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from armpy.graph.builder import GraphBuilder
from armpy.graph.checks import asymmetric, normalize_axis, require, require_real
from armpy.graph.core import Layer, Tensor
from armpy.graph.descriptor import Descriptor, Rescaling
from armpy.graph.layers.activation import unit_range
from armpy.graph.layers.spatial import through_channels_last
from armpy.graph.tensor import DataLayout, Shape, TensorInfo
from armpy.graph.window import split_shape


@dataclass(frozen=True)
class BatchNormalizationDescriptor(Descriptor):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with one of each parameter per channel."""

    epsilon: float = 1e-5
    layout: DataLayout = DataLayout.NHWC
    rescaling = Rescaling.REQUIRED

    def infer(
        self, x: TensorInfo, mean: TensorInfo, variance: TensorInfo, gamma: TensorInfo, beta: TensorInfo
    ) -> TensorInfo:
        require_real(x)
        require(x.rank >= 2, f"the input must have a batch and channels, got {x.shape}")
        require(self.epsilon >= 0, f"epsilon must not be negative, got {self.epsilon}")
        expected = (split_shape(x.shape, self.layout)[2],)
        for role, info in {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}.items():
            require_real(info, role)
            require(info.shape == expected, f"{role} must have shape {expected}, got {info.shape}")
        return TensorInfo(x.shape, asymmetric(x.dtype), x.quantization)

    def decompose(self, graph: GraphBuilder, layer: Layer) -> Tensor | None:
        return through_channels_last(graph, layer, *layer.inputs[1:])


@dataclass(frozen=True)
class SoftmaxDescriptor(Descriptor):
    """`exp(beta * x)` divided by its sum along `axis`."""

    axis: int = -1
    beta: float = 1.0
    rescaling = Rescaling.OPTIONAL

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_real(x)
        normalize_axis(self.axis, x.rank)
        require(np.isfinite(self.beta), f"beta must be finite, got {self.beta}")
        return unit_range(x) if x.dtype.is_quantized else x

    def before_transpose(self, permutation: Shape) -> Self:
        return self.replace(axis=permutation[self.axis])
