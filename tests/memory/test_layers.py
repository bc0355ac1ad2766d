"""A layer says truly which rows it makes."""

from itertools import combinations, product

import pytest

from tests.nets import Net
from tflite_post.passes.memory.layers import Rows, as_layer


@pytest.mark.parametrize(("height", "size", "stride"), [*product((15, 16), (2, 3, 5), (1, 2, 3))])
def test_a_convolution_makes_the_rows_that_it_promises(height, size, stride):
    net = Net("int8", (1, height, 8, 4))
    y = net.conv(net.x, kernel=size, stride=stride, padding="same")
    layer = as_layer(y.producer)
    for start, stop in combinations(range(y.shape[1] + 1), 2):
        rows = Rows(start, stop)
        part = net.x.like((1, layer.needs(rows).height, 8, 4))
        assert layer.build([part], rows).shape[1] == layer.gives(rows).height
