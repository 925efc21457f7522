"""The gRPC methods. Each takes and gives bytes, so that a bad message is an ordinary error."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
import msgspec

from nightgate_core.errors import Code, InputError, StatusError, invalid
from nightgate_proto import gate_pb2, inference_pb2, management_pb2, serving_pb2
from nightgate_serving.access import is_authorised, unauthenticated
from nightgate_serving.inference.meters import new_request_id
from nightgate_serving.model_config import from_message
from nightgate_serving.queries import Queries
from nightgate_serving.rpc.calls import Inference, RpcCall, version_of
from nightgate_serving.statuses import as_status, message_of

Context = Any  # grpc.aio.ServicerContext, whose stubs are stricter than the class.

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_MAX_STREAMED_AHEAD = 256


class Services:
    def __init__(self, queries: Queries) -> None:
        self._queries, self._settings = queries, queries.catalog.shared.settings
        self._inference = Inference(queries.catalog)

    def handlers(self) -> dict[str, dict[str, Any]]:
        inference = self._inference
        return {
            "tensorflow.serving.PredictionService": {
                "Predict": self._infer(inference.predict),
                "Classify": self._infer(functools.partial(inference.examples, "classify")),
                "Regress": self._infer(functools.partial(inference.examples, "regress")),
                "MultiInference": self._ask(self._multi_inference),
                "GetModelMetadata": self._ask(self._metadata),
            },
            "tensorflow.serving.ModelService": {
                "GetModelStatus": self._ask(self._status),
                "HandleReloadConfigRequest": self._ask(self._reload),
            },
            "nightgate.Gate": {
                "PredictStream": grpc.stream_stream_rpc_method_handler(self._predict_stream),
                "GetSanity": self._ask(self._sanity),
            },
        }

    async def _admit(self, context: Context) -> str:
        """Returns the caller's id for the request, if it gave one."""
        metadata = dict(context.invocation_metadata() or ())
        if not is_authorised(self._settings.token, metadata.get("authorization", "").encode()):
            error, request_id = unauthenticated(), new_request_id()
            self._queries.catalog.meter("", "other", "GRPC").failed(error, request_id)
            await _abort(context, error, request_id)
        return str(metadata.get("x-request-id", ""))[:200]

    def _infer(self, start: Callable[[RpcCall, bytes], None]) -> Any:
        async def handle(content: bytes, context: Context) -> Any:
            request_id = await self._admit(context)
            call = RpcCall(context.time_remaining(), request_id)
            start(call, content)
            try:
                outcome = await call.outcome
            finally:
                call.deadline = 0.0
            if isinstance(outcome, StatusError):
                await _abort(context, outcome, call.request_id)
            return outcome

        return grpc.unary_unary_rpc_method_handler(handle)

    def _ask(self, answer: Callable[[bytes, Context], Awaitable[bytes]]) -> Any:
        async def handle(content: bytes, context: Context) -> Any:
            await self._admit(context)
            try:
                return await answer(content, context)
            except Exception as error:
                failure = as_status(error)
            return await _abort(context, failure)

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _predict_stream(self, messages: AsyncIterator[bytes], context: Context) -> None:
        request_id = await self._admit(context)
        calls: asyncio.Queue[tuple[RpcCall, int] | None] = asyncio.Queue(_MAX_STREAMED_AHEAD)
        held_bytes, has_room = 0, asyncio.Event()

        async def read() -> None:
            nonlocal held_bytes
            async for content in messages:
                call = RpcCall(None, request_id)
                self._inference.predict(call, content)
                held_bytes += call.bytes
                await calls.put((call, call.bytes))
                while held_bytes > self._settings.max_request_bytes:
                    has_room.clear()
                    await has_room.wait()
            await calls.put(None)

        reading = asyncio.create_task(read())
        try:
            while held := await calls.get():
                await context.write(_reply(await held[0].outcome))
                held_bytes -= held[1]
                has_room.set()
        finally:
            reading.cancel()
            while not calls.empty():
                if held := calls.get_nowait():
                    held[0].deadline = 0.0

    async def _multi_inference(self, content: bytes, context: Context) -> bytes:
        request_id = await self._admit(context)
        return await self._inference.multi_inference(content, context.time_remaining(), request_id)

    async def _metadata(self, content: bytes, context: Context) -> bytes:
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
        return response.SerializeToString()

    async def _status(self, content: bytes, context: Context) -> bytes:
        request = self._inference.parse(management_pb2.GetModelStatusRequest, content)
        if not request.HasField("model_spec"):
            raise invalid("The request has no model_spec.")
        spec = request.model_spec
        version = self._inference.find(spec).version if spec.version_label else version_of(spec)
        return (await self._queries.status(spec.name, version)).SerializeToString()

    async def _reload(self, content: bytes, context: Context) -> bytes:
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
        return management_pb2.ReloadConfigResponse(status={}).SerializeToString()

    async def _sanity(self, content: bytes, context: Context) -> bytes:
        request = self._inference.parse(gate_pb2.SanityRequest, content)
        report = msgspec.json.encode((await self._queries.reports(request.model_name))[0])
        return gate_pb2.SanityResponse(report_json=report.decode()).SerializeToString()


async def _abort(context: Context, error: StatusError, request_id: str = "") -> Any:
    trailers = (("x-request-id", request_id),) if request_id else ()
    return await context.abort(_CODES[error.code], message_of(error), trailers)


def _reply(outcome: bytes | StatusError) -> bytes:
    if isinstance(outcome, StatusError):
        error = {"error_code": outcome.code.name, "error_message": message_of(outcome)}
        return gate_pb2.PredictReply(error=error).SerializeToString()
    reply = gate_pb2.PredictReply()
    reply.response.ParseFromString(outcome)
    return reply.SerializeToString()
