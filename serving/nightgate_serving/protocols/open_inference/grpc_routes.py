"""The Open Inference Protocol's gRPC service."""

from google.protobuf.message import Message

from nightgate_proto import open_inference_pb2 as pb
from nightgate_serving.grpc.coroutines import Context, as_method
from nightgate_serving.grpc.routes import MethodTable, parse
from nightgate_serving.inference.call import Call
from nightgate_serving.protocols.open_inference import metadata
from nightgate_serving.protocols.open_inference.grpc_inference import GrpcInference
from nightgate_serving.protocols.queries import Queries

_SERVICE = "/inference.GRPCInferenceService/"


def add_methods(table: MethodTable, queries: Queries) -> None:
    catalog = queries.catalog

    async def live(context: Context) -> Message:
        await context.read()
        return pb.ServerLiveResponse(live=True)

    async def ready(context: Context) -> Message:
        await context.read()
        return pb.ServerReadyResponse(ready=queries.is_ready)

    async def server_metadata(call: Call, content: bytes) -> Message:
        return pb.ServerMetadataResponse(**metadata.server_metadata())

    def named(call: Call, content: bytes) -> tuple[str, str]:
        request = parse(pb.ModelReadyRequest, content)  # All three requests have these two fields.
        call.name_model(request.name)
        return request.name, request.version

    async def model_ready(call: Call, content: bytes) -> Message:
        return pb.ModelReadyResponse(ready=metadata.is_model_ready(catalog, *named(call, content)))

    async def model_metadata(call: Call, content: bytes) -> Message:
        return pb.ModelMetadataResponse(**metadata.model_metadata(catalog, *named(call, content)))

    async def model_config(call: Call, content: bytes) -> Message:
        return pb.ModelConfigResponse(config=metadata.model_config(catalog, *named(call, content)))

    table.add_unary(_SERVICE + "ModelInfer", "ModelInfer", GrpcInference(catalog).infer)
    table.add_query(_SERVICE + "ServerMetadata", server_metadata)
    table.add_query(_SERVICE + "ModelReady", model_ready)
    table.add_query(_SERVICE + "ModelMetadata", model_metadata)
    table.add_query(_SERVICE + "ModelConfig", model_config)
    # Like every other health check, these two need no token.
    table.methods[_SERVICE + "ServerLive"] = as_method(live, table.on_stop)
    table.methods[_SERVICE + "ServerReady"] = as_method(ready, table.on_stop)
