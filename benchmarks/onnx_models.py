"""The ONNX models of the benchmark and the tests, downloaded or built once and then cached.

`python -m benchmarks.onnx_models` prints their paths.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from platformdirs import user_cache_path
from safetensors.numpy import load_file

IMAGE_SHAPE = (1, 3, 224, 224)


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_quantized() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def _cached(write: Callable[[Path], None]) -> Callable[[], Path]:
    @functools.wraps(write)
    def path() -> Path:
        final = user_cache_path("armpy-benchmarks", ensure_exists=True) / f"{write.__name__}.onnx"
        if not final.exists():
            with tempfile.TemporaryDirectory(dir=final.parent) as folder:
                write(partial := Path(folder, final.name))
                partial.replace(final)
        return final

    return path


@_cached
def resnet50(path: Path) -> None:
    """The graph that PyTorch exports for timm's ResNet-50, whose batch normalization it folds."""
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    nodes, initializers = [], []

    def add(operator, name, *inputs, **attributes):
        names = [x if isinstance(x, str) else f"{name}.{index}" for index, x in enumerate(inputs)]
        initializers.extend(
            numpy_helper.from_array(x, label)
            for x, label in zip(inputs, names, strict=True)
            if x is not label
        )
        nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def convolve(x, name, norm, stride=1):
        kernel, factor = weights[f"{name}.weight"], weights[f"{norm}.weight"]
        factor = factor / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factor
        size = kernel.shape[-1]
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return add("Conv", name, x, kernel * factor[:, None, None, None], bias, **window)

    x = add("Relu", "act1", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for stage, blocks in enumerate((3, 4, 6, 3), 1):
        for block in range(blocks):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = add("Relu", f"{at}.act1", convolve(x, f"{at}.conv1", f"{at}.bn1"))
            y = add("Relu", f"{at}.act2", convolve(y, f"{at}.conv2", f"{at}.bn2", stride))
            y = convolve(y, f"{at}.conv3", f"{at}.bn3")
            if block == 0:
                x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = add("Relu", f"{at}.act3", add("Add", f"{at}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "global_pool", x))
    add("Gemm", "logits", x, weights["fc.weight"], weights["fc.bias"], transB=1)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE_SHAPE)
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, (1, 1000))
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], initializers)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@_cached
def resnet50_qdq(path: Path) -> None:
    """ONNX Runtime's static quantization, with int8 activations and per-channel int8 weights."""
    from onnxruntime import quantization

    class Pictures(quantization.CalibrationDataReader):
        feeds = ({"image": picture(seed)} for seed in range(8))

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(resnet50(), path, Pictures(), per_channel=True)


def picture(seed: int = 0) -> np.ndarray:
    """A normalized input with detail at every scale, as a photograph has."""
    random = np.random.default_rng(seed)
    octaves = (
        np.kron(random.standard_normal((1, 3, 224 // size, 224 // size)), np.ones((size, size)))
        for size in (1, 4, 16, 56)
    )
    return (sum(octaves) / 2).astype(np.float32)


def sentences(batch: int, length: int, seed: int = 0) -> dict[str, np.ndarray]:
    """MiniLM's inputs: random tokens, with each row padded a little more than the one before."""
    lengths = length - np.arange(batch) * length // (2 * batch)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    tokens = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    return {"input_ids": tokens * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


MODELS = {model.__name__: model for model in (minilm, minilm_quantized, resnet50, resnet50_qdq)}

if __name__ == "__main__":
    for name, model in MODELS.items():
        print(name, model())
