"""Public models on older and smaller runtimes."""

import tflite_post
from tests.format.objects import CODE, unpack
from tests.rewrite.promises import assert_settled, misfits


def test_a_transposed_convolution_fits_an_older_runtime(samples):
    path = samples / "cases/reports/dynamic_transpose_conv_int8.tflite"
    options = {"batch": 1, "runtime": "2.12"}
    result = bytes(tflite_post.optimize(path, **options))

    codes = unpack(result).operatorCodes
    assert max(code.version for code in codes if code.builtinCode == CODE.TRANSPOSE_CONV) < 4
    assert not misfits(result, options)
    assert_settled(result, options)
