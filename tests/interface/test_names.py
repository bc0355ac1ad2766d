import pytest

from tests.interface.interfaces import edited, ends, keys, refusal, with_signatures
from tests.nets import Net


def pair(signature=True):
    net = Net()
    other = net.input()
    return net.bytes(net.tanh(net.sub(net.x, other)), net.abs(other), signature=signature)


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"rename": "input0=a"}, {"in0": "a", "in1": "input1"}),
        ({"rename": "in0=a"}, {"a": "a", "in1": "input1"}),
        ({"rename": "input0=sub0"}, {"in0": "sub0", "in1": "input1"}),
        ({"rename": ["input0=input1", "input1=input0"]}, {"in0": "input1", "in1": "input0"}),
        ({"signature_names": True}, {"in0": "in0", "in1": "in1"}),
        ({"signature_names": True, "rename": "in1=b"}, {"in0": "in0", "b": "b"}),
    ],
)
def test_names_and_keys_change_as_asked(options, inputs):
    result = edited(pair(), **options)
    assert keys(result)[0] == inputs
    assert ends(result)[0] == list(inputs.values())


def test_order_goes_by_the_old_names():
    result = edited(pair(), inputs="input1,in0", outputs="out1,tanh1", signature_names=True)
    assert ends(result) == (["in1", "in0"], ["out1", "out0"])


@pytest.mark.parametrize(
    ("signature", "options", "reason"),
    [
        (True, {"rename": "inptu0=a"}, "Nearest: 'input0'"),
        (True, {"rename": "input0=input1"}, "two inputs would be called 'input1'"),
        (True, {"rename": "in0=in1"}, "one key twice"),
        (False, {"signature_names": True}, "use --rename"),
    ],
)
def test_a_name_that_cannot_be_given_is_refused(signature, options, reason):
    assert reason in refusal(pair(signature), **options)


def test_a_key_is_renamed_in_every_signature():
    first, second = Net(), Net()
    model = with_signatures(one=(first, first.abs(first.x)), two=(second, second.neg(second.x)))
    result = edited(model, rename="x=image")
    assert keys(result, "one")[0] == keys(result, "two")[0] == {"image": "image"}
