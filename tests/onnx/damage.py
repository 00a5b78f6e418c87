"""`python -m tests.onnx.damage BACKEND MUTATIONS [SEED]`, which is `tests.tflite.damage` for ONNX."""

import contextlib
import random
import sys

import numpy as np
import onnx
from onnx import numpy_helper

from tests.onnx import node_cases, test_operators, test_patterns
from tests.tflite.damage import EDGES, FLOAT_EDGES, survey, with_bytes_changed

INTEGERS = (*EDGES, 2**40, 2**63 - 1, -(2**63))


def with_constant_inputs(case):
    """All but the first input become initializers, so that shapes and scales can be damaged too."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(array, np.ndarray | np.generic):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    return model


def with_a_field_changed(data, source):
    """The protobuf stays sound, so these reach further than changed bytes do."""
    model = onnx.ModelProto.FromString(data)
    graph = model.graph
    with contextlib.suppress(IndexError, ValueError, TypeError, NotImplementedError):  # it has no such field
        node = source.choice(graph.node)
        match source.randrange(9):
            case 0 | 1:
                attribute = source.choice(node.attribute)
                attribute.i, attribute.f = source.choice(INTEGERS), source.choice(FLOAT_EDGES)
                attribute.ints[:] = changed(attribute.ints, source)
            case 2:
                names = ["", *(name for other in graph.node for name in (*other.input, *other.output))]
                node.input[:] = changed(node.input, source, names)
            case 3:
                model.opset_import[0].version = source.randrange(30)
            case 4:
                kind = source.choice(graph.input).type.tensor_type
                kind.elem_type = source.randrange(20)
            case 5:
                shape = source.choice(graph.input).type.tensor_type.shape
                sizes = changed([size.dim_value for size in shape.dim], source)
                shape.CopyFrom(onnx.TensorShapeProto(dim=[{"dim_value": size} for size in sizes]))
            case _:
                tensor = source.choice(graph.initializer)
                array = numpy_helper.to_array(tensor)
                values = changed(array.ravel(), source, FLOAT_EDGES if array.dtype.kind == "f" else INTEGERS)
                dtype = source.choice([array.dtype] * 6 + ["float32", "int64", "uint8", "bool"])
                with np.errstate(all="ignore"):
                    result = np.array(values).astype(dtype)
                result = result.reshape(array.shape) if result.size == array.size else result
                tensor.CopyFrom(numpy_helper.from_array(result, tensor.name))
    return model.SerializeToString()


def changed(values, source, choices=INTEGERS):
    """With one value replaced, added or dropped."""
    values, at = list(values), source.randint(0, max(len(values) - 1, 0))
    values[at : at + (source.random() < 0.8)] = [source.choice(choices)] * (source.random() < 0.8)
    return values


def main(backend, mutations, seed=0):
    source = random.Random(int(seed))
    models = [*test_operators.CASES.values()]
    models += [test_patterns.graph(body) for body, _ in test_patterns.RECOGNIZED.values()]
    if mutations != "truncations" and backend == "ref":
        models += (with_constant_inputs(case) for case in node_cases.cases() if "expanded" not in case.name)
    files = [data for model in models if len(data := model.SerializeToString()) < 10_000]
    if mutations == "truncations":
        damaged = (data[:end] for data in files[::4] for end in range(len(data)))
    else:
        changes = (with_bytes_changed, with_a_field_changed, with_a_field_changed)
        damaged = (source.choice(changes)(source.choice(files), source) for _ in range(int(mutations)))
    survey(files[0], damaged, backend)


if __name__ == "__main__":
    main(*sys.argv[1:])
