"""Interface edits on models that reproduce users' reports, and on public ones."""

import pytest

import tflite_post
from tests import oracle
from tests.format import objects
from tflite_post.format.task_metadata import NAME, TaskMetadata


@pytest.fixture
def edited(samples):
    def optimize(name, **options):
        result = tflite_post.optimize(samples / f"cases/reports/{name}.tflite", **options)
        assert result.report.check.verdict in ("identical", "within tolerance"), result.report
        return result

    return optimize


def dynamic_tensors(model):
    graphs = objects.schema.ModelT.InitFromPackedBuf(bytes(model)).subgraphs
    signed = (t for graph in graphs for t in graph.tensors if t.shapeSignature is not None)
    return [tensor.name for tensor in signed if -1 in tensor.shapeSignature]


@pytest.mark.parametrize(
    ("name", "most_ops"),
    [
        ("dynamic_flatten_int8", 5),
        ("dynamic_dilated_conv", 1),
        ("dynamic_conv1d", 5),
        ("dynamic_transpose_conv_int8", 3),
    ],
)
def test_a_fixed_batch_folds_the_arithmetic_of_shapes(edited, name, most_ops):
    result = edited(name, batch=1)
    assert len(oracle.op_names(result)) <= most_ops
    assert dynamic_tensors(result) == []


def test_batch_norm_after_relu_needs_no_option(edited):
    assert len(oracle.op_names(edited("batchnorm_after_relu"))) == 2


def test_a_scrambled_interface_gets_its_order_and_names(edited):
    inputs, outputs = ["in0", "in1", "in2", "in3"], ["output_0", "output_1", "output_2"]
    result = edited("scrambled_order", signature_names=True, inputs=inputs, outputs=outputs)
    loaded = oracle.interpreter(result)
    assert [details["name"] for details in loaded.get_input_details()] == inputs
    assert [details["name"] for details in loaded.get_output_details()] == outputs


def test_a_split_head_has_a_scale_for_each_output(edited):
    result = edited("detector_head_one_scale_int8", outputs="mul,Sigmoid")
    boxes, scores = (d["quantization"][0] for d in oracle.interpreter(result).get_output_details())
    assert boxes > scores == 1 / 256


def test_an_nchw_export_becomes_one_convolution(edited):
    result = edited("nchw_input_and_output", drop_input_transpose=True, drop_output_transpose=True)
    assert oracle.op_names(result) == ["CONV_2D"]


def test_a_detector_is_cut_before_its_post_processing(samples):
    (path,) = samples.glob("models/coco_ssd_mobilenet_v1*.tflite")
    names = ["Squeeze", "convert_scores"]
    result = tflite_post.optimize(path, outputs=names)
    assert result.report.check.verdict == "identical"
    assert "TFLite_Detection_PostProcess" not in oracle.op_names(result)
    assert objects.unzipped(bytes(result)) == objects.unzipped(path.read_bytes()) != {}
    described = TaskMetadata(objects.metadata(result)[NAME])
    assert [described._text(table["name"]) for table in described.sides["output"]] == names


def test_every_dynamic_batch_can_be_fixed(samples):
    def batches(content):
        main = objects.schema.ModelT.InitFromPackedBuf(content).subgraphs[0]
        signatures = (main.tensors[index].shapeSignature for index in main.inputs)
        return [sizes[0] for sizes in signatures if sizes is not None and len(sizes)]

    dynamic = [path for path in samples.glob("models/*.tflite") if -1 in batches(path.read_bytes())]
    assert dynamic
    for path in dynamic:
        result = tflite_post.optimize(path, batch=1)
        assert -1 not in batches(bytes(result))
        assert not any("was not run:" in line for line in result.report.check.left_out)
