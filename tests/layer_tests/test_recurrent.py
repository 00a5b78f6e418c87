import numpy as np

from armpy import DataType, LstmDescriptor, Quantization, SvdfDescriptor
from armpy.testing import FLOATS, Tolerance, constant, layer_test, seeded, stored, typed

INT8, INT16, INT32 = DataType.QASYMMS8, DataType.QSYMMS16, DataType.INT32
BOTH_FORMS = (DataType.FLOAT32, INT8)
WITH_HALVES = (*BOTH_FORMS, DataType.FLOAT16)
X, HIDDEN = Quantization(0.011, -9), Quantization(0.0079, 3)

FORMS = {
    "plain": {},
    "coupled": {"coupled": True},
    "peephole": {"peephole": True},
    "coupled_peephole": {"coupled": True, "peephole": True},
    "cell_clip": {"cell_clip": 0.6},
    "projection": {"projection": True},
    "projection_clip": {"projection": True, "projection_clip": 0.3},
    "layer_norm": {"layer_norm": True},
    "everything": dict.fromkeys(["coupled", "peephole", "layer_norm", "projection"], True)
    | {"cell_clip": 0.9},
}


def operand(dtype, shape, integer_type, quantization, reach=1.0):
    values = seeded(*shape, low=-reach, high=reach)
    return values if dtype.is_float else typed(values, integer_type, quantization)


def row_scales(rows, reach, integer_type):
    return Quantization(np.linspace(0.8, 1.2, rows) * reach / integer_type.limits[1], axis=0)


def lstm_operands(descriptor, dtype, shape=(2, 4, 5), cells=6, *, cell_bits=11, reach=0.7, variable=False):
    batch, rows = shape[-2 if descriptor.time_major else 0], len(descriptor.gates) * cells
    outputs = cells // 2 + 1 if descriptor.projection else cells

    def weights(integer_type, *shape):
        return operand(dtype, shape, integer_type, row_scales(shape[0], reach, integer_type), reach)

    def bias(scaled, factor):
        units = scaled.quantization and Quantization(np.multiply(scaled.quantization.scales, factor), axis=0)
        return operand(dtype, scaled.shape[:1], INT32, units, reach)

    from_x, norm, projection = (
        weights(INT8, rows, shape[-1]),
        weights(INT16, rows),
        weights(INT8, outputs, cells),
    )
    parameters = [from_x, weights(INT8, rows, outputs)]
    parameters += [bias(norm, 2**-10) if descriptor.layer_norm else bias(from_x, X.scale)]
    parameters += [weights(INT16, rows - cells)] * descriptor.peephole + [norm] * descriptor.layer_norm
    cell_output = descriptor.cell_output or Quantization(2**-7)
    parameters += [projection, bias(projection, cell_output.scale)] * descriptor.projection
    return [
        operand(dtype, shape, INT8, X),
        operand(dtype, (batch, outputs), INT8, HIDDEN),
        operand(dtype, (batch, cells), INT16, Quantization(2.0**-cell_bits)),
        *(parameters if variable else map(constant, parameters)),
    ]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def textbook_lstm(x, hidden, cell, input_weights, recurrent_weights, bias):
    outputs = []
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.split(step @ input_weights.T + hidden @ recurrent_weights.T + bias, 4, axis=1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        outputs.append(hidden := sigmoid(o) * np.tanh(cell))
    return np.stack(outputs, 1), hidden, cell


@layer_test(dtypes=FLOATS)
def test_lstm_is_the_textbook_recurrence(check, dtype):
    check(LstmDescriptor(), *lstm_operands(LstmDescriptor(), dtype), expect=textbook_lstm)


@layer_test(dtypes=[INT8], tolerance=Tolerance(steps=2))
def test_integer_lstm_is_near_the_textbook_step(check, dtype):
    check(LstmDescriptor(), *lstm_operands(LstmDescriptor(), dtype, (3, 1, 5)), expect=textbook_lstm)


@layer_test(dtypes=FLOATS)
def test_reverse_starts_from_the_last_step(check, dtype):
    def backwards(x, *rest):
        outputs, *states = textbook_lstm(x[:, ::-1], *rest)
        return outputs[:, ::-1], *states

    check(descriptor := LstmDescriptor(reverse=True), *lstm_operands(descriptor, dtype), expect=backwards)


@layer_test(dtypes=WITH_HALVES, form=FORMS, shape={"step": (3, 5), "sequence": (2, 4, 5)})
def test_lstm_forms(check, dtype, form, shape):
    check(descriptor := LstmDescriptor(**form), *lstm_operands(descriptor, dtype, shape))


@layer_test(dtypes=BOTH_FORMS, reverse=[False, True], shape=[(4, 3, 5), (3, 1, 5), (1, 2, 5)])
def test_time_major(check, dtype, reverse, shape):
    descriptor = LstmDescriptor(time_major=True, reverse=reverse)
    check(descriptor, *lstm_operands(descriptor, dtype, shape))


@layer_test(dtypes=BOTH_FORMS, batch=[1, 9], cells=[1, 16, 17, 67])
def test_lstm_sizes(check, dtype, batch, cells):
    check(LstmDescriptor(), *lstm_operands(LstmDescriptor(), dtype, (batch, 3, 19), cells, reach=0.4))


@layer_test(dtypes=BOTH_FORMS)
def test_long_sequence(check, dtype):
    check(LstmDescriptor(), *lstm_operands(LstmDescriptor(), dtype, (1, 50, 8), 20, reach=0.4))


@layer_test(dtypes=BOTH_FORMS, cells=[1, 35])
def test_layer_norm_sizes(check, dtype, cells):
    descriptor = LstmDescriptor(layer_norm=True, coupled=True)
    check(descriptor, *lstm_operands(descriptor, dtype, (3, 2, 5), cells))


@layer_test(activation=["relu", "relu6", "relu_n1_to_1", "sigmoid", "linear"])
def test_lstm_activations(check, dtype, activation):
    check(descriptor := LstmDescriptor(activation), *lstm_operands(descriptor, dtype))


@layer_test(dtypes=WITH_HALVES, form={name: FORMS[name] for name in ("plain", "everything")})
def test_lstm_weights_given_at_run_time(check, dtype, form):
    check(descriptor := LstmDescriptor(**form), *lstm_operands(descriptor, dtype, variable=True))


@layer_test(dtypes=BOTH_FORMS)
def test_projection_without_a_bias(check, dtype):
    check(descriptor := LstmDescriptor(projection=True), *lstm_operands(descriptor, dtype)[:-1])


@layer_test(dtypes=BOTH_FORMS, reach=[1e-4, 100])
def test_faint_and_saturated_gates(check, dtype, reach):
    check(descriptor := LstmDescriptor(peephole=True), *lstm_operands(descriptor, dtype, (2, 5), reach=reach))


@layer_test(dtypes=[INT8], cell_bits=range(9, 16))
def test_every_cell_scale(check, dtype, cell_bits):
    check(LstmDescriptor(), *lstm_operands(LstmDescriptor(), dtype, cell_bits=cell_bits, reach=2))


@layer_test(dtypes=[INT8], scale=[1e-5, 3e-4, 0.05, 1.0])
def test_gate_scales(check, dtype, scale):
    descriptor = LstmDescriptor(layer_norm=True, gate_scales=np.array([1, 1.3, 0.7, 2.1]) * scale)
    check(descriptor, *lstm_operands(descriptor, dtype, (16, 5), 8))


@layer_test(dtypes=[INT8], zero_point=[-128, -7, 40])
def test_quantization_before_the_projection(check, dtype, zero_point):
    descriptor = LstmDescriptor(projection=True, cell_output=Quantization(0.005, zero_point))
    check(descriptor, *lstm_operands(descriptor, dtype))


def svdf_operands(dtype, rank=1, memory=5, *, batch=2, units=6, state_type=INT16, variable=False):
    filters, most = units * rank, state_type.limits[1]
    state = Quantization(4 / most, 0 if state_type.is_symmetric else -11)
    time = Quantization(1 / min(most, 500))
    parameters = [
        operand(dtype, (filters, 9), INT8, Quantization(1 / 127)),
        operand(dtype, (filters, memory), state_type, time),
        operand(dtype, (units,), INT32, Quantization(state.scale * time.scale)),
    ]
    return [
        operand(dtype, (batch, 9), INT8, X),
        operand(dtype, (batch, filters * memory), state_type, state, reach=3),
        *(parameters if variable else map(constant, parameters)),
    ]


@layer_test(dtypes=FLOATS)
def test_svdf_ages_its_state_and_weighs_it(check):
    x, state, features, times = [[1, 2]], [[9, 1, 2, 9, 3, 4]], [[1, 1], [2, -2]], [[1, 2, 3], [1, 0, -1]]
    expect = [[20]], [[1, 2, 3, 3, 4, -2]]
    check(SvdfDescriptor(rank=2), x, state, constant(features), constant(times), constant([1]), expect=expect)


@layer_test(dtypes=WITH_HALVES, rank=[1, 2, 3], memory=[1, 8, 19])
def test_svdf_ranks_and_memories(check, dtype, rank, memory):
    check(SvdfDescriptor(rank), *svdf_operands(dtype, rank, memory))


@layer_test(dtypes=BOTH_FORMS, batch=[1, 7], units=[1, 33])
def test_svdf_sizes(check, dtype, batch, units):
    check(SvdfDescriptor(), *svdf_operands(dtype, batch=batch, units=units))


@layer_test(dtypes=BOTH_FORMS, activation=["relu", "relu6", "relu_n1_to_1"])
def test_svdf_activations(check, dtype, activation):
    check(SvdfDescriptor(2, activation=activation), *svdf_operands(dtype, 2))


@layer_test(dtypes=BOTH_FORMS, variable=[False, True])
def test_svdf_without_a_bias(check, dtype, variable):
    check(SvdfDescriptor(), *svdf_operands(dtype, variable=variable)[:-1])


@layer_test(dtypes=[INT8], rank=[1, 2])
def test_svdf_with_an_8_bit_state(check, dtype, rank):
    check(SvdfDescriptor(rank), *svdf_operands(dtype, rank, state_type=INT8))


@layer_test(dtypes=[INT8])
def test_svdf_state_saturates(check):
    x, state = stored([[127, -128]], INT8), stored([[1, 2, 3, 4]], INT16, Quantization(0.25))
    features, times = stored([[127, -127], [-127, 127]], INT8), stored([[1, 1], [1, 1]], INT16)
    expect = stored([[4]], INT8, Quantization(0.3125)), stored([[2, 32767, 4, -32768]])
    check(SvdfDescriptor(2), x, state, constant(features), constant(times), expect=expect)
