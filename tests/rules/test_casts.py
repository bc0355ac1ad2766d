from functools import reduce

import tflite_post
from tests.nets import Net
from tests.rules.examples import Example, table
from tflite_post.ir import NO_OPTIONS, DType


def casts(n, x, types):
    return reduce(n.cast, types.split(), x)


def clip(n, x, low, high):
    return n.minimum(n.maximum(x, low), high)


def bare(result):
    result.producer.options = NO_OPTIONS
    return result


def gathered(n, indexes):
    return n.gather(n.normal(5, 2), indexes)


@table(
    same_type=Example(lambda n, x: n.abs(n.cast(x, "float32")), "ABS"),
    clipped=Example(
        lambda n, x: casts(n, clip(n, x, 0, 255), "uint8 int32"), "MAXIMUM MINIMUM", "int32"
    ),
    widening=Example(
        lambda n, x: casts(n, x, "int16 int32 int64 float32"),
        "CAST",
        "int8",
        quant=None,
        devices=False,
    ),
    narrowing=Example(lambda n, x: casts(n, x, "int16 int8"), "CAST", "int32", devices=False),
    through_float=Example(lambda n, x: casts(n, x, "float32 int32"), "CAST", "int16", quant=None),
    through_double=Example(lambda n, x: n.abs(casts(n, x, "float64 float32")), "ABS"),
    without_options=Example(lambda n, x: bare(casts(n, x, "int32 float32")), "CAST", "bool"),
    same_type_between=Example(
        lambda n, x: casts(n, x, "float32 int32"), "CAST", skip=["remove_needless_cast"]
    ),
    from_bool=Example(lambda n, x: casts(n, x, "int32 float32"), "CAST", "bool"),
    with_options=Example(
        lambda n, x: n.op("CAST", n.cast(x, "int32"), like=DType.FLOAT32, in_data_type=2),
        "CAST",
        "bool",
    ),
    wide_indexes=Example(
        lambda n, x: gathered(n, n.cast(clip(n, x, 0, 4), "int64")),
        "MAXIMUM MINIMUM GATHER",
        "int32",
    ),
    float_indexes=Example(
        lambda n, x: gathered(n, n.cast(clip(n, x, 1, 4), "int32")), "MAXIMUM MINIMUM CAST GATHER"
    ),
)
def test_casts_merge_or_go(example):
    example.assert_leaves_its_ops()


def narrow(dtype):
    return f"merge_casts: {dtype} does not hold every value that reaches it"


@table(
    one_too_many=Example(
        lambda n, x: casts(n, clip(n, x, 0, 256), "uint8 int32"), narrow("uint8"), "int32"
    ),
    wrapped=Example(
        lambda n, x: casts(n, clip(n, x, 0, 255), "int8 int32"), narrow("int8"), "int32"
    ),
    truncated=Example(lambda n, x: casts(n, clip(n, x, 0, 255), "uint8 float32"), narrow("uint8")),
    rounded=Example(lambda n, x: casts(n, x, "float32 int32"), narrow("float32"), "int32"),
    bfloat16=Example(lambda n, x: casts(n, x, "bfloat16 float32"), narrow("bfloat16")),
    saturated=Example(
        lambda n, x: casts(n, x, "float32 int8"),
        "merge_casts: a float that is out of range saturates, where an integer wraps",
        "int16",
        quant=None,
    ),
    rare_type=Example(
        lambda n, x: casts(n, x, "float32 bfloat16 float32"),
        "merge_casts: not every runtime casts between these types",
        "int8",
        quant=None,
    ),
)
def test_says_why_a_cast_stays(example):
    example.assert_gives_its_reason()


def test_keeps_a_cast_that_can_wrap_an_index():
    net = Net("int64", (3,))
    model = net.bytes(gathered(net, net.cast(net.x, "int32")))
    report = tflite_post.optimize(model, explain=True, no_validate=True).report
    assert "the cast could wrap an index into range" in [reason for *_, reason in report.declined]
