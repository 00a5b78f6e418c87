"""Layers that trade space, channels and batch for each other."""

from dataclasses import dataclass

from armpy.graph.builder import GraphBuilder
from armpy.graph.checks import require, require_rank
from armpy.graph.core import Layer, Tensor
from armpy.graph.descriptor import Descriptor
from armpy.graph.layers.shape import reshape, transpose
from armpy.graph.layers.spatial import through_channels_last
from armpy.graph.tensor import DataLayout, TensorInfo
from armpy.graph.window import join_shape, split_shape


@dataclass(frozen=True)
class DepthToSpaceDescriptor(Descriptor):
    """In both layouts the input channel is `(row * block + column) * output_channels + channel`."""

    block: int
    layout: DataLayout = DataLayout.NHWC

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_rank(x, 4)
        batch, (height, width), channels = split_shape(x.shape, self.layout)
        block = self.block
        require(block > 0 and channels % block**2 == 0, f"{channels} channels do not fill blocks of {block}")
        extents = height * block, width * block
        return x.with_shape(join_shape(batch, extents, channels // block**2, self.layout))

    def decompose(self, graph: GraphBuilder, layer: Layer) -> Tensor | None:
        if self.layout == DataLayout.NCHW:
            return through_channels_last(graph, layer)
        batch, height, width, channels = layer.inputs[0].shape
        blocks = reshape(graph, layer.inputs[0], (batch, height, width, self.block, channels // self.block))
        return reshape(graph, transpose(graph, blocks, (0, 1, 3, 2, 4)), layer.output.shape)
