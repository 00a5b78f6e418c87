"""The network builder: one line for each layer type."""

from armpy.graph import layers
from armpy.graph.network_base import NetworkBase, adds


class INetwork(NetworkBase):
    """A graph under construction.

    Each `add_*_layer(descriptor, *inputs)` validates the layer and returns its output. Inputs are tensors
    from earlier calls, or arrays for constants. `quantization=` sets that of the output, `name=` labels
    the layer, and `backend_hint=` names the backend to ask first.
    """

    add_activation_layer = adds(layers.ActivationDescriptor)
    add_batch_normalization_layer = adds(layers.BatchNormalizationDescriptor)
    add_cast_layer = adds(layers.CastDescriptor)
    add_concat_layer = adds(layers.ConcatDescriptor)
    add_convolution2d_layer = adds(layers.Convolution2dDescriptor)
    add_depth_to_space_layer = adds(layers.DepthToSpaceDescriptor)
    add_depthwise_convolution2d_layer = adds(layers.DepthwiseConvolution2dDescriptor)
    add_dequantize_layer = adds(layers.DequantizeDescriptor)
    add_elementwise_binary_layer = adds(layers.ElementwiseBinaryDescriptor)
    add_fully_connected_layer = adds(layers.FullyConnectedDescriptor)
    add_mean_layer = adds(layers.MeanDescriptor)
    add_pad_layer = adds(layers.PadDescriptor)
    add_pooling2d_layer = adds(layers.Pooling2dDescriptor)
    add_quantize_layer = adds(layers.QuantizeDescriptor)
    add_reinterpret_layer = adds(layers.ReinterpretDescriptor)
    add_reshape_layer = adds(layers.ReshapeDescriptor)
    add_softmax_layer = adds(layers.SoftmaxDescriptor)
    add_squeeze_layer = adds(layers.SqueezeDescriptor)
    add_transpose_layer = adds(layers.TransposeDescriptor)
