"""MiniLM in transformers and as a published ONNX export, with mistakes that can be planted in the graph."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import ringdump

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORT = "Xenova/all-MiniLM-L6-v2"
TOKENS = np.array(
    [
        [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102],
        [101, 7592, 1010, 2088, 999, 102, 0, 0, 0, 0, 0, 0],
    ]
)
FEEDS = {
    "input_ids": TOKENS,
    "attention_mask": (TOKENS != 0).astype(np.int64),
    "token_type_ids": np.zeros_like(TOKENS),
}


def node_named(graph, name):
    return next(node for node in graph.node if node.name == name)


def change_constant(graph, node_name, change):
    """Change the weight or the constant that a node reads."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    tensor = next(constants[name] for name in node_named(graph, node_name).input if name in constants)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), tensor.name))


def transposed_weight(graph):
    change_constant(graph, "/encoder/layer.2/attention/self/value/MatMul", np.transpose)


def missing_bias(graph):
    change_constant(graph, "/encoder/layer.4/intermediate/dense/Add", np.zeros_like)


def no_attention_scale(graph):
    change_constant(graph, "/encoder/layer.1/attention/self/Div", np.ones_like)


def norm_epsilon(graph):
    change_constant(graph, "/embeddings/LayerNorm/Add", lambda epsilon: 1e-5)


def tanh_for_erf(graph):
    node_named(graph, "/encoder/layer.3/intermediate/intermediate_act_fn/Erf").op_type = "Tanh"


def softmax_axis(graph):
    node_named(graph, "/encoder/layer.5/attention/self/Softmax").attribute[0].i = 1


# Each mistake has its edit, and the first module of the reference that it spoils.
MISTAKES = {
    "transposed-weight": (transposed_weight, "encoder.layer.2.attention"),
    "missing-bias": (missing_bias, "encoder.layer.4.intermediate"),
    "no-attention-scale": (no_attention_scale, "encoder.layer.1.attention"),
    "norm-epsilon": (norm_epsilon, "embeddings.LayerNorm"),
    "tanh-for-erf": (tanh_for_erf, "encoder.layer.3.intermediate"),
    "softmax-axis": (softmax_axis, "encoder.layer.5.attention"),
}


def dump_port(path, variant="model", mistake=None, half=False):
    file = hf_hub_download(EXPORT, f"onnx/{variant}.onnx")
    if mistake is None and not half:
        return ringdump.onnx.run(file, FEEDS, path)
    model = onnx.load(file)
    if mistake is not None:
        MISTAKES[mistake][0](model.graph)
    if half:
        model = convert_float_to_float16(model, keep_io_types=True)
    edited = path.with_suffix(".onnx")
    onnx.save(model, edited)
    outputs = ringdump.onnx.run(edited, FEEDS, path)
    edited.unlink()
    return outputs


def dump_reference(path, dtype="float32"):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MODEL, dtype=dtype, add_pooling_layer=False).eval()
    with ringdump.attach(model, path, include="*"), torch.no_grad():
        return model(**{name: torch.tensor(feed) for name, feed in FEEDS.items()}).last_hidden_state.float().numpy()
