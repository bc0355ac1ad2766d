import pytest

from tests.nets import encoding
from tests.rules.examples import Example, shared, table

WIDER = encoding("int8", 0.12, -3)
MOVES = {
    "PAD": lambda n, x: n.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]),
    "MAX_POOL_2D": lambda n, x: n.pool(x, padding="same"),
    "TRANSPOSE": lambda n, x: n.transpose(x, [0, 3, 1, 2]),
    "GATHER": lambda n, x: n.gather(x, [2, 0], axis=1),
    "SLICE": lambda n, x: n.slice(x, [0, 1, 1, 0], [1, 2, 2, 4]),
    "BROADCAST_TO": lambda n, x: n.broadcast_to(x, [2, 6, 6, 4]),
    "RESIZE_NEAREST_NEIGHBOR": lambda n, x: n.resize_nearest_neighbor(x, [9, 9]),
}


def round_trip(move):
    return lambda n, x: n.op("QUANTIZE", move(n, n.dequantize(x)), like=x)


def requantized(n, x, like=WIDER):
    return n.op("QUANTIZE", x, like=like)


def conv(n, x, scale, zero_point, **options):
    return n.conv(x, like=encoding("int8", scale, zero_point), **options)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("kind", MOVES)
def test_moves_work_on_the_quantized_values(kind, dtype):
    Example(round_trip(MOVES[kind]), kind, dtype, target="litert").assert_leaves_its_ops()


@table(
    same_scale=Example(lambda n, x: n.pool(requantized(n, x, x)), "MAX_POOL_2D", "int8"),
    shim=Example(
        lambda n, x: n.pool(requantized(n, n.quantize(x, "uint8", 0.05, 129), x)),
        "MAX_POOL_2D",
        "int8",
    ),
    shim_to_float=Example(
        lambda n, x: n.dequantize(n.quantize(x, "uint8", 0.05, 129)),
        "DEQUANTIZE",
        "int8",
        target="litert",
    ),
    no_shim=Example(
        lambda n, x: n.dequantize(n.quantize(x, "uint8", 0.05, 100)), "QUANTIZE DEQUANTIZE", "int8"
    ),
    through_float=Example(
        lambda n, x: requantized(n, n.dequantize(x)), "QUANTIZE", "int8", lossy=True
    ),
    needs_lossy=Example(lambda n, x: requantized(n, n.conv(x)), "CONV_2D QUANTIZE", "int8"),
    conv=Example(lambda n, x: requantized(n, n.conv(x)), "CONV_2D", "int8", lossy=True),
    add=Example(
        lambda n, x: requantized(n, n.add(x, n.input("int8"), like=encoding("int8", 0.1))),
        "ADD",
        "int8",
        lossy=True,
    ),
    relu=Example(
        lambda n, x: n.relu(n.fc(x), like=encoding("int8", 0.05, -128)),
        "FULLY_CONNECTED",
        "int8",
        lossy=True,
    ),
    hidden_relu=Example(
        lambda n, x: requantized(n, conv(n, x, 0.06, -128)),
        "CONV_2D",
        "int8",
        lossy=True,
        target="litert",
    ),
    hidden_relu6=Example(
        lambda n, x: requantized(n, conv(n, x, 6 / 255, -128)),
        "CONV_2D",
        "int8",
        lossy=True,
        target="litert",
    ),
    fused_relu6=Example(
        lambda n, x: requantized(n, n.conv(x, activation="relu6")), "CONV_2D", "int8", lossy=True
    ),
)
def test_conversions_merge_or_go(example):
    example.assert_leaves_its_ops()


def unfolded(build, reason):
    return Example(build, f"fold_requantize: {reason}", "int8", lossy=True)


@table(
    move_shared=Example(
        lambda n, x: (y := n.pool(n.dequantize(x)), requantized(n, y, x)),
        shared("remove_round_trip"),
        "int8",
    ),
    no_kernel=Example(
        round_trip(lambda n, x: n.depth_to_space(x, block_size=2)),
        "remove_round_trip: an op in between has no int16 kernel",
        "int16",
        target="litert",
    ),
    float_shared=Example(
        lambda n, x: (y := n.dequantize(x), requantized(n, y)), shared("merge_requantize"), "int8"
    ),
    int16_to_uint8=Example(
        lambda n, x: n.quantize(n.dequantize(x), "uint8"),
        "merge_requantize: no kernel goes from int16 to uint8",
        "int16",
    ),
    mirror_pad=Example(
        round_trip(lambda n, x: n.mirror_pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])),
        "remove_round_trip: LiteRT does not accelerate MIRROR_PAD on quantized values",
        "int8",
    ),
    conv_shared=Example(
        lambda n, x: (y := n.conv(x), requantized(n, y)), shared("fold_requantize"), "int8"
    ),
    coarse=unfolded(
        lambda n, x: requantized(n, n.conv(x), encoding("int8", 0.001)),
        "the result would move by too many steps",
    ),
    finer_by_stages=unfolded(
        lambda n, x: requantized(
            n, requantized(n, conv(n, x, 0.4, 0), encoding("int8", 0.1)), encoding("int8", 0.02)
        ),
        "the result would move by too many steps",
    ),
    negative=unfolded(
        lambda n, x: requantized(n, conv(n, x, 0.1, 127)), "the op's range hides a clamp at zero"
    ),
    tanh=unfolded(
        lambda n, x: requantized(n, n.conv(x, activation="tanh")),
        "the op has an activation that is no clamp",
    ),
    zero_to_one=unfolded(
        lambda n, x: n.relu(conv(n, x, 1 / 128, 0), like=WIDER),
        "no fused activation has these bounds",
    ),
)
def test_says_why_a_conversion_stays(example):
    example.assert_gives_its_reason()
