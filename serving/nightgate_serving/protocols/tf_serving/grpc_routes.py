"""TensorFlow Serving's two gRPC services, and `nightgate.Gate`, which builds on their messages."""

import functools

import msgspec
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue, StringValue

from nightgate_core.errors import Code, InputError, StatusError, invalid
from nightgate_proto import gate_pb2, inference_pb2, management_pb2, serving_pb2
from nightgate_serving.config.models import from_message
from nightgate_serving.grpc.routes import MethodTable, parse
from nightgate_serving.inference.call import Call
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.grpc_inference import GrpcInference, chosen_version
from nightgate_serving.protocols.tf_serving.messages import status_response
from nightgate_serving.statuses import message_of

_PREDICTION = "/tensorflow.serving.PredictionService/"
_MODELS = "/tensorflow.serving.ModelService/"
_GATE = "/nightgate.Gate/"


def add_methods(table: MethodTable, queries: Queries) -> None:
    inference = GrpcInference(queries.catalog)
    table.add_unary(_PREDICTION + "Predict", "Predict", inference.predict)
    table.add_unary(_PREDICTION + "Classify", "Classify", inference.classify)
    table.add_unary(_PREDICTION + "Regress", "Regress", inference.regress)
    table.add_unary(_PREDICTION + "MultiInference", "MultiInference", inference.multi_inference)
    table.add_stream(_GATE + "PredictStream", "Predict", inference.predict, _stream_reply)
    for path, answer in (
        (_PREDICTION + "GetModelMetadata", _metadata),
        (_MODELS + "GetModelStatus", _status),
        (_MODELS + "HandleReloadConfigRequest", _reload),
        (_GATE + "GetSanity", _sanity),
    ):
        table.add_query(path, functools.partial(answer, queries))


def _stream_reply(outcome: bytes | StatusError) -> bytes:
    if isinstance(outcome, StatusError):
        error = {"error_code": outcome.code.name, "error_message": message_of(outcome)}
        return gate_pb2.PredictReply(error=error).SerializeToString()
    # On the wire, bytes in field 1 are a message in field 1, so it need not be parsed again.
    return BytesValue(value=outcome).SerializeToString()


async def _metadata(queries: Queries, call: Call, content: bytes) -> Message:
    request = parse(inference_pb2.GetModelMetadataRequest, content)
    call.name_model(request.model_spec.name)
    if set(request.metadata_field) != {"signature_def"}:
        raise invalid("metadata_field must be signature_def.")
    served = queries.catalog.find(*chosen_version(request.model_spec))
    response = inference_pb2.GetModelMetadataResponse()
    response.model_spec.name, response.model_spec.version.value = served.name, served.version
    signatures = serving_pb2.SignatureDefMap(signature_def=served.servable.model.signature_defs)
    response.metadata["signature_def"].Pack(signatures)
    for name, fact in served.servable.adapter.facts().items():
        # JSON in a standard type, which every client's stubs can already unpack.
        response.metadata[name].Pack(StringValue(value=msgspec.json.encode(fact).decode()))
    return response


async def _status(queries: Queries, call: Call, content: bytes) -> Message:
    request = parse(management_pb2.GetModelStatusRequest, content)
    if not request.HasField("model_spec"):
        raise invalid("The request has no model_spec.")
    call.name_model(request.model_spec.name)
    return status_response(queries.catalog, *chosen_version(request.model_spec))


async def _reload(queries: Queries, call: Call, content: bytes) -> Message:
    settings = queries.catalog.shared.settings
    secrets = settings.secrets
    if not (settings.on_loopback or secrets.tokens or (secrets.tls and secrets.tls.client_ca)):
        raise StatusError(
            Code.PERMISSION_DENIED,
            "A reload can load any path, so off loopback it needs --token-file or client "
            "certificates. Or use --model_config_file_poll_wait_seconds.",
        )
    try:
        models = from_message(parse(management_pb2.ReloadConfigRequest, content).config)
    except InputError as error:
        raise invalid(str(error)) from error
    await queries.reload(models)
    return management_pb2.ReloadConfigResponse(status={})


async def _sanity(queries: Queries, call: Call, content: bytes) -> Message:
    name = parse(gate_pb2.SanityRequest, content).model_name
    call.name_model(name)
    report = msgspec.json.encode((await queries.reports(name))[0])
    return gate_pb2.SanityResponse(report_json=report.decode())
