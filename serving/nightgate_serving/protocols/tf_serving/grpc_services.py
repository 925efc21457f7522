"""The gRPC methods. Each takes bytes, so that a bad message is an ordinary error."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

import msgspec
from google.protobuf.message import Message

from nightgate_core.errors import Code, InputError, StatusError, invalid
from nightgate_proto import gate_pb2, inference_pb2, management_pb2, serving_pb2
from nightgate_serving.access import is_authorised, unauthenticated
from nightgate_serving.config.models import from_message
from nightgate_serving.grpc.coroutines import Context, as_method, no_message
from nightgate_serving.grpc.transport import Exchange, Method
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.grpc_calls import GrpcInference, RpcCall, version_of
from nightgate_serving.protocols.tf_serving.grpc_streams import PredictStream
from nightgate_serving.telemetry.meters import new_request_id


class Services:
    def __init__(self, queries: Queries) -> None:
        self._queries, self._settings = queries, queries.catalog.shared.settings
        self._inference = GrpcInference(queries.catalog)
        self._loop = asyncio.get_running_loop()

    def methods(self) -> dict[str, dict[str, Method]]:
        inference = self._inference
        services = {
            "tensorflow.serving.PredictionService": {
                "Predict": self._infer(inference.predict),
                "Classify": self._infer(functools.partial(inference.examples, "classify")),
                "Regress": self._infer(functools.partial(inference.examples, "regress")),
                "MultiInference": _ask(self._multi_inference),
                "GetModelMetadata": _ask(self._metadata),
            },
            "tensorflow.serving.ModelService": {
                "GetModelStatus": _ask(self._status),
                "HandleReloadConfigRequest": _ask(self._reload),
            },
            "nightgate.Gate": {
                "PredictStream": self._predict_stream,
                "GetSanity": _ask(self._sanity),
            },
        }
        return {
            service: {
                name: functools.partial(self._admit, method) for name, method in named.items()
            }
            for service, named in services.items()
        }

    def _admit(self, method: Method, exchange: Exchange) -> None:
        if is_authorised(self._settings.token, exchange.metadata.get("authorization", "").encode()):
            method(exchange)
            return
        error, request_id = unauthenticated(), new_request_id()
        self._queries.catalog.meter("", "other", "GRPC").failed(error, request_id)
        exchange.finish(error, request_id)

    def _infer(self, start: Callable[[RpcCall, bytes], None]) -> Method:
        def received(exchange: Exchange, content: bytes | None) -> None:
            if content is None:
                exchange.finish(no_message())
                return
            call = RpcCall(
                exchange.deadline,
                _request_id(exchange),
                lambda call: exchange.finish(call.outcome, call.request_id),
            )
            start(call, content)
            # By then most calls have been answered, and there is nothing to watch.
            self._loop.call_soon(exchange.watch, call.abandon)

        return lambda exchange: exchange.receive(functools.partial(received, exchange))

    def _predict_stream(self, exchange: Exchange) -> None:
        limit = self._settings.max_request_bytes
        PredictStream(exchange, _request_id(exchange), self._inference, limit).start()

    async def _multi_inference(self, content: bytes, exchange: Exchange) -> Message:
        return await self._inference.multi_inference(
            content, exchange.deadline, _request_id(exchange)
        )

    async def _metadata(self, content: bytes, exchange: Exchange) -> Message:
        request = self._inference.parse(inference_pb2.GetModelMetadataRequest, content)
        if set(request.metadata_field) != {"signature_def"}:
            raise invalid("metadata_field must be signature_def.")
        spec = request.model_spec
        version, signatures = await self._queries.signatures(
            spec.name, version_of(spec), spec.version_label
        )
        response = inference_pb2.GetModelMetadataResponse()
        response.model_spec.name, response.model_spec.version.value = spec.name, version
        response.metadata["signature_def"].Pack(
            serving_pb2.SignatureDefMap(signature_def=signatures)
        )
        return response

    async def _status(self, content: bytes, exchange: Exchange) -> Message:
        request = self._inference.parse(management_pb2.GetModelStatusRequest, content)
        if not request.HasField("model_spec"):
            raise invalid("The request has no model_spec.")
        spec = request.model_spec
        version = self._inference.find(spec).version if spec.version_label else version_of(spec)
        return await self._queries.status(spec.name, version)

    async def _reload(self, content: bytes, exchange: Exchange) -> Message:
        settings = self._settings
        if not (
            settings.on_loopback
            or settings.token
            or (settings.grpc_tls and settings.grpc_tls.client_ca)
        ):
            raise StatusError(
                Code.PERMISSION_DENIED,
                "A reload can load any path, so off loopback it needs --token-file or client "
                "certificates. Or use --model_config_file_poll_wait_seconds.",
            )
        request = self._inference.parse(management_pb2.ReloadConfigRequest, content)
        try:
            models = from_message(request.config)
        except InputError as error:
            raise invalid(str(error)) from error
        await self._queries.manager.call("reload", models)
        return management_pb2.ReloadConfigResponse(status={})

    async def _sanity(self, content: bytes, exchange: Exchange) -> Message:
        request = self._inference.parse(gate_pb2.SanityRequest, content)
        report = msgspec.json.encode((await self._queries.reports(request.model_name))[0])
        return gate_pb2.SanityResponse(report_json=report.decode())


def _ask(answer: Callable[[bytes, Exchange], Awaitable[Message]]) -> Method:
    async def handle(context: Context) -> Message:
        return await answer(await context.read(), context.exchange)

    return as_method(handle)


def _request_id(exchange: Exchange) -> str:
    """The caller's own, if it gave one that can be sent back."""
    given = exchange.metadata.get("x-request-id", "")[:200]
    return given if given.isascii() and given.isprintable() else ""
