"""Builds ResNet-18 from its published PyTorch weights, and classifies a photograph on each backend."""

import argparse
import json
import statistics
import time

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import armpy
from armpy import DataLayout

WEIGHTS = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # its configuration names the ImageNet classes
SIZE = 224


def resnet18(weights):
    net = armpy.INetwork()

    def convolve(x, convolution, normalization, stride=1):
        kernel = weights[f"{convolution}.weight"]
        descriptor = armpy.Convolution2dDescriptor(
            stride, padding=kernel.shape[-1] // 2, layout=DataLayout.NCHW
        )
        x = net.add_convolution2d_layer(descriptor, x, kernel, name=convolution)
        parameters = [
            weights[f"{normalization}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        ]
        descriptor = armpy.BatchNormalizationDescriptor(layout=DataLayout.NCHW)
        return net.add_batch_normalization_layer(descriptor, x, *parameters, name=normalization)

    def relu(x):
        return net.add_activation_layer(armpy.ActivationDescriptor("relu"), x)

    x = relu(convolve(net.add_input_layer(armpy.TensorInfo((1, 3, SIZE, SIZE)), "image"), "conv1", "bn1", 2))
    x = net.add_pooling2d_layer(armpy.Pooling2dDescriptor("max", 3, 2, padding=1, layout=DataLayout.NCHW), x)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = convolve(
            relu(convolve(x, f"{block}.conv1", f"{block}.bn1", stride)), f"{block}.conv2", f"{block}.bn2"
        )
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = relu(net.add_elementwise_binary_layer(armpy.ElementwiseBinaryDescriptor("add"), x, y))
    x = net.add_mean_layer(armpy.MeanDescriptor(axes=(2, 3)), x)
    x = net.add_fully_connected_layer(
        armpy.FullyConnectedDescriptor(), x, weights["fc.weight"], weights["fc.bias"]
    )
    net.add_output_layer(net.add_softmax_layer(armpy.SoftmaxDescriptor(), x), "probabilities")
    return net


def prepare(path):
    picture = ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (SIZE, SIZE))
    normalized = (np.asarray(picture) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return normalized.transpose(2, 0, 1)[None].astype(np.float32, order="C")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "picture", nargs="?", default=cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    )
    try:
        image = prepare(parser.parse_args().picture)
    except OSError as error:
        parser.error(str(error))
    with open(hf_hub_download(LABELS, "config.json"), encoding="utf-8") as file:
        labels = json.load(file)["id2label"]
    network = resnet18(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    for backend in ("cpu", "cl", "ref"):
        try:
            optimized = armpy.optimize(network, [backend])
        except armpy.BackendError as error:
            print(error)
            continue
        with armpy.Runtime().load_network(optimized) as model:
            times = []
            for _ in range(7):
                start = time.perf_counter()
                (probabilities,) = model.run(image)["probabilities"]
                times.append(time.perf_counter() - start)
        print(f"{backend}: {statistics.median(times) * 1e3:.1f} ms")
        for index in np.argsort(-probabilities)[:3]:
            print(f"  {probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
