"""Random tensors for random operators, and the table that those enter themselves in."""

from typing import NamedTuple

import numpy as np

from tests.tflite import writer
from tests.tflite.litert import LiteRT, random_array

FLOAT = ("float32",)
EIGHT_BIT = ("int8", "uint8")
SIGNED = ("float32", "int8", "int16")
REAL = (*SIGNED, "uint8")
NUMBERS = (*REAL, "int32", "int64")
ANY = (*NUMBERS, "bool")
ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_SIZES = (1, 2, 3, 4, 5, 7)
_CHANNELS = (*_SIZES, 8, 9, 16, 17, 33)


class Maker(NamedTuple):
    make: object  # (sampler, code, x) -> a tensor, or several
    dtypes: tuple
    ranks: range
    gain: float | None  # the most that it magnifies an error, if it keeps the type and can be chained
    exact: bool  # whether ref must equal LiteRT on 8-bit tensors


MAKERS = {}


def makes(codes, dtypes, ranks=(1, 4), gain=None, exact=False):
    def enter(make):
        for code in codes.split():
            MAKERS[code] = Maker(make, dtypes, range(ranks[0], ranks[1] + 1), gain, exact)
        return make

    return enter


def is_quantized(dtype):
    return dtype in ("int8", "uint8", "int16")


class Sampler:
    """Draws from a `random.Random`, which Hypothesis may control, and keeps the values of the inputs."""

    def __init__(self, random):
        self.choice, self.randint = random.choice, random.randint
        self.numpy = np.random.default_rng(random.randint(0, 2**16))
        self.feeds = {}
        self.reference = True  # whether to judge by LiteRT's reference kernels or its default ones
        self.pool = []  # tensors that a later operator may use again

    def flag(self):
        return self.choice((False, True))

    def shape(self, rank):
        return tuple(self.choice(_CHANNELS if axis == rank - 1 else _SIZES) for axis in range(rank))

    def axis(self, rank):
        return self.randint(-rank, rank - 1)

    def quantization(self, dtype, reach=4):
        """One whose values reach about as far as `reach`."""
        if not is_quantized(dtype):
            return None
        limits = np.iinfo(dtype)
        scale = reach * self.numpy.uniform(0.7, 1.4) / 2 ** (limits.bits - 1)
        middle = (limits.min + limits.max + 1) // 2
        offset = 0 if dtype == "int16" else self.choice((0, -128, 127, -37, 5, 50))
        return float(np.float32(scale)), middle + offset

    def input(self, shape, dtype, quantization=None):
        x = writer.tensor(shape, dtype, quantization or self.quantization(dtype))
        self.feeds[x] = random_array(self.numpy, shape, dtype)
        return x

    def operand(self, values, quantization=None):
        """A constant or an input."""
        if self.flag():
            return writer.constant(values, quantization=quantization)
        x = writer.tensor(values.shape, values.dtype, quantization)
        self.feeds[x] = values
        return x

    def like(self, x, shape=None, rescaled=False):
        """Another operand of `x`'s type: a new one, or one that the graph already has."""
        shape = tuple(x.shape if shape is None else shape)
        peers = [y for y in (x, *self.pool) if (y.shape, y.dtype) == (shape, x.dtype)]
        peers = [y for y in peers if rescaled or y.quantization == x.quantization]
        if peers and self.randint(0, 2) == 2:
            return self.choice(peers)
        quantization = self.quantization(x.dtype) if rescaled else x.quantization
        return self.operand(random_array(self.numpy, shape, x.dtype), quantization)

    def broadcastable(self, shape):
        kept = shape[self.choice((0, 0, *range(len(shape) + 1))) :]
        return kept if self.flag() else tuple(self.choice((size, 1)) for size in kept)

    def rescaled(self, code, x, *others, reach=4, **options):
        """An operator whose output has a quantization of its own."""
        return writer.op(code, x, *others, quantization=self.quantization(x.dtype, reach), **options)

    def apply(self, code, x):
        """The outputs of a random operator on `x`."""
        made = MAKERS[code].make(self, code, x)
        return made if isinstance(made, list) else [made]

    def run(self, outputs):
        """LiteRT's results. The outputs learn their shapes, so the file then declares them."""
        results = LiteRT(self.write(outputs), self.reference).run(*self.feeds.values())
        for output, result in zip(outputs, results, strict=True):
            output.shape = result.shape
        return results

    def write(self, outputs):
        return writer.write(*outputs, inputs=list(self.feeds))
