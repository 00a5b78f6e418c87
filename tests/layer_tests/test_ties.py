import numpy as np

import armpy
from armpy.testing import EIGHT_BIT, EXACT, layer_test, stored, weights

ODD = np.array([1, 3, 5, 7])
UNIT = armpy.Quantization(1)
ODD_RESULTS = {  # which are halfway between steps of 2
    "add": (armpy.ElementwiseBinaryDescriptor("add"), [ODD - 1, [1]], np.add),
    "mul": (armpy.ElementwiseBinaryDescriptor("mul"), [ODD, [1]], np.multiply),
    "mean": (armpy.MeanDescriptor(0), [[ODD - 1, ODD + 1]], lambda x: x.mean(0)),
    "batch_mat_mul": (armpy.BatchMatMulDescriptor(), [ODD[:, None], [[1]]], np.matmul),
    "fully_connected": (armpy.FullyConnectedDescriptor(), [ODD[:, None], weights([[1]])], np.matmul),
}


@layer_test(dtypes=EIGHT_BIT, tolerance=EXACT, example=ODD_RESULTS, zero_point=[4, 5])
def test_even_ties_round_before_the_zero_point(check, example, zero_point):
    descriptor, inputs, formula = example
    check(
        descriptor.replace(ties="even"),
        *(stored(x, quantization=UNIT) for x in inputs),
        quantization=armpy.Quantization(2, zero_point),
        expect=lambda *x: np.rint(formula(*x) / 2) * 2,
    )
