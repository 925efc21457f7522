"""A `grpc.aio` server that does nothing, to show the most that a server built on it can do."""

import sys

import grpc
import uvloop


async def answer(content, context):
    return b"\0" * 64


async def serve(port):
    server = grpc.aio.server()
    methods = {"Predict": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_registered_method_handlers("tensorflow.serving.PredictionService", methods)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


uvloop.run(serve(sys.argv[1]))
