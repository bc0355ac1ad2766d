"""Recurrent cells. They keep their state in variable tensors."""

from collections.abc import Sequence
from functools import partial

from tflite_post.ir import Op, Shape
from tflite_post.ops.opdef import Shapes, family
from tflite_post.ops.shapes import quotient, total


def _svdf(op: Op, shapes: Shapes) -> Shape:
    return (shapes[0][0], quotient(shapes[1][0], op.options["rank"]))


def _recurrent(op: Op, shapes: Shapes, weights: Sequence[int]) -> list[Shape]:
    """`weights` has the position of each direction's recurrent weights, which size its output."""
    units = [shapes[position][-1] for position in weights]
    units = [total(units)] if op.options.get("merge_outputs") else units
    return [(*shapes[0][:-1], count) for count in units]


def _lstm(op: Op, shapes: Shapes) -> list[Shape]:
    batch = shapes[0][0]
    if not op.options["kernel_type"]:
        return [(batch, shapes[8][-1])]
    _, output, (gates, depth), _, state = shapes  # the basic kernel also gives its scratch
    return [output, state, (batch, depth), (batch, gates)]


# fmt: off
cell = family(first_optional=1)
cell("SVDF", "3:int8@2.3 4:hybrid+asymmetric_quantize_inputs@2.4 2:hybrid@1.14 1@1.5",
     options="SVDFOptions", shape=_svdf, micro="float32+w_float32 int8")
cell("RNN", "3:hybrid+asymmetric_quantize_inputs@2.4 2:hybrid@1.14 1@1.5", options="RNNOptions",
     shape=partial(_recurrent, weights=[2]))
cell("UNIDIRECTIONAL_SEQUENCE_RNN", "3:hybrid+asymmetric_quantize_inputs@2.4 2:hybrid@1.14 1@1.14",
     options="SequenceRNNOptions", shape=partial(_recurrent, weights=[2]))
cell("BIDIRECTIONAL_SEQUENCE_RNN", "3:hybrid+asymmetric_quantize_inputs@2.4 2:hybrid@1.14 1@1.14",
     options="BidirectionalSequenceRNNOptions", shape=partial(_recurrent, weights=[2, 6]))
cell("LSTM", "5:?@2.23 4:float32+third_int8+asymmetric_quantize_inputs@2.4 "
     "3:float32+third_int8@1.14 2:kernel_type@1.10 1@1.7", options="LSTMOptions", shape=_lstm)
cell("UNIDIRECTIONAL_SEQUENCE_LSTM", "5:?@2.23 4:diagonal_recurrent_tensors@2.12 "
     "3:third_int8+float32+asymmetric_quantize_inputs@2.4 2:third_int8+float32@1.14 1@1.13.1",
     options="UnidirectionalSequenceLSTMOptions", shape=partial(_recurrent, weights=[8]),
     micro="float32+third_float32+plain_cell int8/int16+plain_cell", late="int8@2.4")
cell("BIDIRECTIONAL_SEQUENCE_LSTM", "3:hybrid+asymmetric_quantize_inputs@1.14 2:hybrid@1.14 1@1.14",
     options="BidirectionalSequenceLSTMOptions", shape=partial(_recurrent, weights=[8, 25]))
