"""A backend that adds, subtracts and multiplies float32 tensors, one layer at a time."""

import numpy as np

import armpy

OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def arithmetic(layer, a, b):
    result = OPERATIONS[layer.descriptor.operation](a, b)
    return np.clip(result, *layer.descriptor.bounds)  # the fused activation


class MinimalBackend(armpy.LayerwiseBackend):
    def why_unsupported(self, layer):
        if reason := super().why_unsupported(layer):
            return reason
        if layer.output.dtype is not armpy.DataType.FLOAT32:
            return "it computes in float32 only"
        if layer.descriptor.operation not in OPERATIONS:
            return f"it has no {layer.descriptor.operation}"
        return None


@armpy.hookimpl
def armpy_backends():
    return [MinimalBackend("minimal", {armpy.ElementwiseBinaryDescriptor: arithmetic})]
