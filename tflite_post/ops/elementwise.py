"""Ops that compute each element of their result from one element of each input."""

from tflite_post.ir import Op, Shape
from tflite_post.ops.opdef import ALL_INPUTS, Shapes, Trait, define, family
from tflite_post.ops.shapes import agree, broadcast, like_first, same_shape


def _binary(op: Op, shapes: Shapes) -> Shape:
    left, right = shapes
    if op.input(0).dtype is not op.input(1).dtype and op.kind != "PRELU":
        raise ValueError("its inputs differ in type")
    result = broadcast(left, right)
    if op.kind == "PRELU":  # only the slopes broadcast
        return tuple(agree(*pair) for pair in zip(left, result, strict=True))
    return result


def _select(op: Op, shapes: Shapes) -> Shape:
    condition, chosen, other = shapes
    return broadcast(chosen, other, condition if op.kind == "SELECT_V2" else ())


def _bitcast(op: Op, shapes: Shapes) -> Shape:
    (x,), before, after = shapes, op.input(0).dtype.bits, op.out.dtype.bits
    if before >= after:
        return x if before == after else (*x, before // after)
    agree(x[-1], after // before)
    return x[:-1]


# fmt: off
unary = family(Trait.ELEMENTWISE | Trait.UNARY, shape=same_shape, axes=ALL_INPUTS)
unary("RELU", "3:int16@2.5 2:int8/uint8@2.1 1@1.5", Trait.RELU,
      micro="float32 int8/int16+quantized")
unary("RELU6", "3:int16@2.5 2:int8@1.14 1@1.5", Trait.RELU,
      micro="float32 int8/int16+quantized+!requantizes")
unary("RELU_0_TO_1", "1@2.10", Trait.RELU)
unary("RELU_N1_TO_1", "1@1.5", Trait.RELU)
unary("ABS", "5:int32@2.12 4:int16+!quantized@2.6 3:int16@2.5 2:int8/uint8@2.4 1@1.13",
      micro="float32 int8+quantized int16")
unary("CAST", "9:float8/out_float8@2.23 "
      "10:int2/int4/uint4+!out_float32+!out_int2+!out_int4+!out_uint4@2.23 "
      "8:int2/uint4/out_int2/out_uint4@2.21 7:bfloat16/out_bfloat16@2.17 6:int4+out_float32@2.15 "
      "5:float64/float16/out_float64/out_float16@2.13 4:uint16/out_uint16@2.9 3:int8/out_int8@2.8 "
      "2:uint32/out_uint32@2.7 1@1.5", options="CastOptions",
      micro="float32/int8/int16/int32/uint32/bool"
      "+out_float32/out_int8/out_int16/out_int32/out_uint32/out_bool", late="int16/out_int16@2.5")
unary("CEIL ROUND", "1@1.14", micro="float32")
unary("COS", "2:float16@2.23 1@1.14", Trait.PLACE_MATTERS, micro="float32")
unary("DEQUANTIZE", "10:blockwise@2.23 9:float8@2.23 8:uint4@2.22 7:int2@2.21 6:int4@2.18 "
      "3:int16/float16@1.15 5:int8+per_channel@2.7 4:sparse@2.2 2:int8@1.14 1@1.13.1",
      Trait.PLACE_MATTERS, micro="int8/uint8/int16+!per_channel")
unary("ELU", "1@1.14", Trait.PLACE_MATTERS, micro="float32 int8", late="int8@2.4")
unary("EXP", "2:int8/int16@2.13 1@1.7", Trait.PLACE_MATTERS, micro="float32")
unary("FLOOR", "1@1.9", micro="float32")
unary("GELU", "3:float16@2.23 2:int8/uint8@2.9 1@2.9", Trait.PLACE_MATTERS, options="GeluOptions",
      late="int16@2.15")
unary("HARD_SWISH", "1@1.15", Trait.PLACE_MATTERS, micro="float32 int8")
unary("LEAKY_RELU", "2:int16@2.3 1@1.13.1", options="LeakyReluOptions", micro="float32 int8 int16",
      late="quantized@2.3")
unary("LOG", "2:int8/int16@2.15 1@1.14", Trait.PLACE_MATTERS, micro="float32")
unary("LOGICAL_NOT", "1@1.11", micro="bool")
unary("LOGISTIC TANH", "3:int16@2.3 2:int8@1.14 1@1.14", Trait.PLACE_MATTERS,
      micro="float32 int8 int16")
unary("NEG", "1@1.9", micro="float32", late="int8/int16@2.15")
unary("QUANTIZE", "6:?@2.21 5:uint4/out_uint4@2.21 4:int4/out_int4@2.21 3:per_channel@2.7 "
      "2:out_int16@1.15 1@1.14", Trait.PLACE_MATTERS,
      micro="float32/int32+out_int8/out_int16+!per_channel int8+out_int8/out_uint8/out_int16 "
      "uint8+out_int8 int16+out_int8/out_int16/out_int32",
      late="int16@2.2 out_int32@2.4 int32@2.8 int8/uint8+out_int16@2.15")
unary("RSQRT", "3:int16@2.15 2:int8@2.5 1@1.10", Trait.PLACE_MATTERS, micro="float32 int8 int16")
unary("SIGN", "2:int32@2.12 1@2.11")
unary("SIN", "2:float16@2.23 1@1.9", Trait.PLACE_MATTERS, micro="float32")
unary("SQRT", "2:int8/int16@2.21 1@1.10", Trait.PLACE_MATTERS, micro="float32")
unary("SQUARE", "1@1.12", micro="float32")
unary("ZEROS_LIKE", "1@1.12", micro="float32 int32 int64")

# Broadcasts were written for four axes, and in old releases most abort on more.
arithmetic = family(Trait.ELEMENTWISE | Trait.BINARY | Trait.ARITHMETIC | Trait.ACTIVATED,
                    shape=_binary, axes=ALL_INPUTS)
arithmetic("ADD", "6:float16@2.23 5:int16+!quantized@2.13 4:int64@2.6 3:int16+!pot_scale_int16@2.4 "
           "2:int8@1.14 1@1.5", options="AddOptions",
           micro="float32 int8+quantized int16+quantized int32+!fused_activation_function",
           late="rank5+general_broadcast@2.14 rank7+broadcast@2.15 int16+!power_of_two_scales@2.4")
arithmetic("SUB",
           "5:int16+!pot_scale_int16@2.4 4:int64@2.4 3:broadcast+rank5@2.3 2:int8@1.14 1@1.6",
           options="SubOptions", micro="float32 int8+quantized int16+quantized int32",
           late="rank5+broadcast+quantized@2.8 rank6+broadcast@2.15 int16+!power_of_two_scales@2.4")
arithmetic("MUL", "8:float16@2.23 7:int16+!quantized@2.13 7:uint32@2.13 6:complex64@2.11 "
           "5:int64@2.6 4:int16@2.3 3:magnifies@1.15 2:int8@1.14 1@1.5", options="MulOptions",
           micro="float32 int8+quantized int16+quantized int32",
           late="rank5+general_broadcast@2.15")
arithmetic("DIV", "2:broadcast+rank5@2.3 1@1.6", options="DivOptions",
           micro="float32 int8+quantized int32", late="rank6+broadcast@2.15 int8/int16@2.15")

comparison = family(Trait.ELEMENTWISE | Trait.BINARY | Trait.COMPARISON, shape=_binary,
                    axes=ALL_INPUTS)
comparison("EQUAL", "5:int16@2.21 4:?@2.13 3:string@2.3 2:int8@1.14 1@1.14",
           micro="float32 int8 int32 int64 bool", late="rank5+broadcast@2.15")
comparison("GREATER", "3:float16@2.23 2:int8@1.14 1@1.14", micro="float32 int8 int32 int64",
           late="rank5+broadcast@2.15 int16@2.15")
comparison("GREATER_EQUAL LESS", "3:int16@2.13 2:int8@1.14 1@1.14",
           micro="float32 int8 int32 int64", late="rank5+broadcast@2.15")
comparison("LESS_EQUAL", "2:int8@1.14 1@1.14", micro="float32 int8 int32 int64",
           late="rank5+broadcast@2.15 int16@2.15")
comparison("NOT_EQUAL", "4:int16@2.21 3:string@2.3 2:int8@1.14 1@1.14",
           micro="float32 int8 int32 int64 bool", late="rank5+broadcast@2.15")

binary = family(Trait.ELEMENTWISE | Trait.BINARY, shape=_binary, axes=ALL_INPUTS)
binary("ATAN2", "1@2.10")
binary("BITWISE_XOR RIGHT_SHIFT", "1@2.13")
binary("FLOOR_DIV", "3:int8/int16@2.13 2:float32@1.14 1@1.14", micro="float32",
       late="rank5+broadcast@2.15")
binary("FLOOR_MOD", "2:int8/int16@2.13 1@1.13", micro="float32", late="rank5+broadcast@2.15")
binary("LOGICAL_AND LOGICAL_OR", "1@1.11", micro="bool", late="rank5+broadcast@2.15")
binary("MAXIMUM MINIMUM", "4:int16@2.3 3:broadcast+rank5@2.3 2:int8@1.14 1@1.14", Trait.RAW,
       micro="float32 int8 int16 int32 int64", late="rank6+broadcast@2.15 rank5@2.3")
binary("POW", "1@1.10", Trait.PLACE_MATTERS, late="rank5+broadcast+!whole_exponent@2.15")
binary("PRELU", "1@1.8", micro="float32+!rank5 int8/int16+quantized+w_int8",
       late="rank5@2.3 rank5+broadcast@2.4 rank5+broadcast+!float32@2.15 int16@2.15 int8@2.3")
binary("SQUARED_DIFFERENCE", "2:int8@2.5 1@1.13.1", micro="float32 int8+quantized int32",
       late="rank5+broadcast@2.13 rank5+broadcast+!int8@2.15 rank7+broadcast@2.15")

define("ADD_N", "1@1.14", Trait.ELEMENTWISE, shape=like_first, axes=ALL_INPUTS, micro="float32")
define("SELECT_V2", "2:?@2.14 1@2.2", Trait.ELEMENTWISE | Trait.COPY, data=1, shape=_select,
       axes=ALL_INPUTS, micro="float32 int8 int16",
       late="rank5+mixed_shapes@2.10 rank6+mixed_shapes@2.15")
# Rules do not treat these as elementwise.
define("SELECT", "4:?@2.14 3:rank5@2.12 2:?@1.14 1@1.14", Trait.COPY, data=1, shape=_select)
define("BITCAST", "1@2.13", shape=_bitcast)
define("BUCKETIZE", "1@2.8", options="BucketizeOptions", shape=like_first)
define("COMPLEX_ABS IMAG REAL", "1@2.5", shape=same_shape)
define("FAKE_QUANT", "2:narrow_range@1.10 1@1.5", options="FakeQuantOptions", shape=same_shape)
define("DENSIFY", "1@2.2", shape=same_shape, late="float16@2.4")
