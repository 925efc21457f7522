"""Sends Open Inference Protocol requests in each of its wire forms, and reads the answers."""

import json
import struct

import grpc
import numpy as np

from nightgate_proto import open_inference_pb2 as pb

LENGTH = "Inference-Header-Content-Length"
DATATYPES = {
    **{"BOOL": "?", "INT8": "i1", "UINT8": "u1", "UINT16": "u2", "INT32": "i4", "INT64": "i8"},
    **{"UINT64": "u8", "FP16": "f2", "FP32": "f4", "FP64": "f8", "BYTES": "O"},
}
_FIELDS = {"?": "bool", "b": "int", "i": "int", "l": "int64", "B": "uint", "H": "uint"}
_FIELDS |= {"L": "uint64", "f": "fp32", "d": "fp64", "O": "bytes"}


def heading(name, array):
    datatype = next(key for key, code in DATATYPES.items() if array.dtype == code)
    return {"name": name, "datatype": datatype, "shape": list(array.shape)}


def raw(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(cell)) + cell for cell in _cells(array))


def _cells(array):
    return [cell.encode() if isinstance(cell, str) else cell for cell in array.ravel().tolist()]


def _from_raw(content, datatype):
    if datatype != "BYTES":
        return np.frombuffer(content, DATATYPES[datatype])
    cells = []
    while content:
        end = 4 + int.from_bytes(content[:4], "little")
        cells, content = [*cells, content[4:end].decode()], content[end:]
    return np.array(cells, object)


def json_body(inputs, *, nested=False, **fields):
    tensors = [
        heading(name, array) | {"data": (array if nested else array.ravel()).tolist()}
        for name, array in inputs.items()
    ]
    return json.dumps({"inputs": tensors} | fields).encode(), {}


def binary_body(inputs, **fields):
    """As Triton's client writes it."""
    contents = list(map(raw, inputs.values()))
    tensors = [
        heading(name, array) | {"parameters": {"binary_data_size": len(content)}}
        for (name, array), content in zip(inputs.items(), contents, strict=True)
    ]
    fields["parameters"] = {"binary_data_output": True} | fields.get("parameters", {})
    text = json.dumps({"inputs": tensors} | fields).encode()
    return text + b"".join(contents), {LENGTH: str(len(text))}


def post(server, model, body, headers=None):
    return server.session.post(f"{server.url}/v2/models/{model}/infer", body, headers=headers)


def read_answer(body, length=None):
    """The JSON object, and the outputs as arrays."""
    start = int(length or len(body))
    answer, outputs = json.loads(body[:start], parse_constant=lambda name: 1 / 0), {}
    for output in answer["outputs"]:
        if "data" in output:
            array = np.array(output["data"], DATATYPES[output["datatype"]])
            assert array.ndim == 1
        else:
            end = start + output["parameters"]["binary_data_size"]
            array, start = _from_raw(body[start:end], output["datatype"]), end
        outputs[output["name"]] = array.reshape(output["shape"])
    assert start == len(body)
    return answer, outputs


def read_response(response):
    assert response.status_code == 200, response.text
    return read_answer(response.content, response.headers.get(LENGTH))


def message(model, inputs, *, is_raw=True, parameters=None, **fields):
    parameters = {key: {"string_param": value} for key, value in (parameters or {}).items()}
    request = pb.ModelInferRequest(model_name=model, parameters=parameters, **fields)
    for name, array in inputs.items():
        tensor = request.inputs.add(**heading(name, array))
        if is_raw:
            request.raw_input_contents.append(raw(array))
        else:
            getattr(tensor.contents, _FIELDS[array.dtype.char] + "_contents").extend(_cells(array))
    return request


def call(server, method, request, **options):
    kind = getattr(pb, f"{method}Response")
    content = request if isinstance(request, bytes) else request.SerializeToString()
    with grpc.insecure_channel(server.grpc_address) as channel:
        send = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        return kind.FromString(send(content, timeout=30, **options))


def read_message(response):
    outputs = {}
    for place, output in enumerate(response.outputs):
        if response.raw_output_contents:
            array = _from_raw(response.raw_output_contents[place], output.datatype)
        else:
            cells = [cell for _, cells in output.contents.ListFields() for cell in cells]
            cells = [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]
            array = np.array(cells, DATATYPES[output.datatype])
        outputs[output.name] = array.reshape(output.shape)
    return outputs


FORMS = ("json", "nested", "binary", "raw", "typed")


def infer(server, form, model, inputs, **fields):
    """The outputs, by any one of `FORMS`."""
    if form in ("raw", "typed"):
        request = message(model, inputs, is_raw=form == "raw", **fields)
        response = call(server, "ModelInfer", request)
        assert bool(response.raw_output_contents) == (form == "raw")
        return read_message(response)
    if form == "binary":
        return read_response(post(server, model, *binary_body(inputs, **fields)))[1]
    body = json_body(inputs, nested=form == "nested", **fields)
    return read_response(post(server, model, *body))[1]
