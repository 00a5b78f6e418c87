"""The network builder: one line for each layer type."""

from armpy.graph import layers
from armpy.graph.network_base import NetworkBase, adds, adds_many


class INetwork(NetworkBase):
    """A graph under construction.

    Each `add_*_layer(descriptor, *inputs)` validates the layer and returns its output. Inputs are tensors
    from earlier calls, or arrays for constants. `quantization=` sets that of the output, `name=` labels
    the layer, and `backend_hint=` names the backend to ask first.
    """

    add_activation_layer = adds(layers.ActivationDescriptor)
    add_arg_min_max_layer = adds(layers.ArgMinMaxDescriptor)
    add_batch_mat_mul_layer = adds(layers.BatchMatMulDescriptor)
    add_batch_normalization_layer = adds(layers.BatchNormalizationDescriptor)
    add_batch_to_space_nd_layer = adds(layers.BatchToSpaceNdDescriptor)
    add_broadcast_to_layer = adds(layers.BroadcastToDescriptor)
    add_cast_layer = adds(layers.CastDescriptor)
    add_channel_shuffle_layer = adds(layers.ChannelShuffleDescriptor)
    add_comparison_layer = adds(layers.ComparisonDescriptor)
    add_concat_layer = adds(layers.ConcatDescriptor)
    add_convolution2d_layer = adds(layers.Convolution2dDescriptor)
    add_convolution3d_layer = adds(layers.Convolution3dDescriptor)
    add_cumulative_sum_layer = adds(layers.CumulativeSumDescriptor)
    add_depth_to_space_layer = adds(layers.DepthToSpaceDescriptor)
    add_depthwise_convolution2d_layer = adds(layers.DepthwiseConvolution2dDescriptor)
    add_dequantize_layer = adds(layers.DequantizeDescriptor)
    add_detection_post_process_layer = adds_many(layers.DetectionPostProcessDescriptor)
    add_elementwise_binary_layer = adds(layers.ElementwiseBinaryDescriptor)
    add_elementwise_unary_layer = adds(layers.ElementwiseUnaryDescriptor)
    add_expand_dims_layer = adds(layers.ExpandDimsDescriptor)
    add_fake_quantization_layer = adds(layers.FakeQuantizationDescriptor)
    add_fully_connected_layer = adds(layers.FullyConnectedDescriptor)
    add_gather_layer = adds(layers.GatherDescriptor)
    add_gather_nd_layer = adds(layers.GatherNdDescriptor)
    add_instance_normalization_layer = adds(layers.InstanceNormalizationDescriptor)
    add_l2_normalization_layer = adds(layers.L2NormalizationDescriptor)
    add_layer_normalization_layer = adds(layers.LayerNormalizationDescriptor)
    add_local_response_normalization_layer = adds(layers.LocalResponseNormalizationDescriptor)
    add_log_softmax_layer = adds(layers.LogSoftmaxDescriptor)
    add_logical_binary_layer = adds(layers.LogicalBinaryDescriptor)
    add_lstm_layer = adds_many(layers.LstmDescriptor)
    add_mean_layer = adds(layers.MeanDescriptor)
    add_pad_layer = adds(layers.PadDescriptor)
    add_pooling2d_layer = adds(layers.Pooling2dDescriptor)
    add_pooling3d_layer = adds(layers.Pooling3dDescriptor)
    add_prelu_layer = adds(layers.PreluDescriptor)
    add_quantize_layer = adds(layers.QuantizeDescriptor)
    add_reduce_layer = adds(layers.ReduceDescriptor)
    add_reinterpret_layer = adds(layers.ReinterpretDescriptor)
    add_reshape_layer = adds(layers.ReshapeDescriptor)
    add_resize_layer = adds(layers.ResizeDescriptor)
    add_reverse_layer = adds(layers.ReverseDescriptor)
    add_rms_normalization_layer = adds(layers.RmsNormalizationDescriptor)
    add_scatter_nd_layer = adds(layers.ScatterNdDescriptor)
    add_select_layer = adds(layers.SelectDescriptor)
    add_slice_layer = adds(layers.SliceDescriptor)
    add_softmax_layer = adds(layers.SoftmaxDescriptor)
    add_space_to_batch_nd_layer = adds(layers.SpaceToBatchNdDescriptor)
    add_space_to_depth_layer = adds(layers.SpaceToDepthDescriptor)
    add_split_layer = adds_many(layers.SplitDescriptor)
    add_squeeze_layer = adds(layers.SqueezeDescriptor)
    add_stack_layer = adds(layers.StackDescriptor)
    add_svdf_layer = adds_many(layers.SvdfDescriptor)
    add_tile_layer = adds(layers.TileDescriptor)
    add_top_k_layer = adds_many(layers.TopKDescriptor)
    add_transpose_convolution2d_layer = adds(layers.TransposeConvolution2dDescriptor)
    add_transpose_layer = adds(layers.TransposeDescriptor)
    add_unstack_layer = adds_many(layers.UnstackDescriptor)
