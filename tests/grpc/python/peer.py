"""The probe service's other end in Python's grpcio.

    peer.py serve                                   prints its port, then a line for each event
    peer.py work|watch|leave ADDRESS TIMEOUT_MS JOB_FIELD...

A client prints the status, the number of reports, and the time left in the first.
"""

import struct
import sys
import threading
from concurrent import futures

import grpc

FIELD = struct.Struct("<BI")
FIXED32 = 5
CODES = {code.value[0]: code for code in grpc.StatusCode}
DIRECT = [("grpc.enable_http_proxy", 0)]


def encode(*numbers):
    return b"".join(FIELD.pack(tag << 3 | FIXED32, n) for tag, n in enumerate(numbers, 1))


def decode(message, count):
    fields = {key >> 3: number for key, number in FIELD.iter_unpack(message)}
    return [fields.get(tag, 0) for tag in range(1, count + 1)]


def say(*words):
    print(" ".join(map(str, words)), flush=True)


def serve():
    calls = []

    def work(job, context):
        millis, _, code, failures = decode(job, 4)
        metadata = dict(context.invocation_metadata())
        calls.append(job)
        ended = threading.Event()
        context.add_callback(ended.set)
        say("began", metadata.get("grpc-previous-rpc-attempts", "first"))
        if len(calls) <= failures:
            context.abort(CODES[code], "as the job said")
        if ended.wait(millis / 1000):
            say("stopped")
        return encode(max(0, min(int(context.time_remaining() * 1000), 2**32 - 1)))

    methods = {"Work": grpc.unary_unary_rpc_method_handler(work)}
    handler = grpc.method_handlers_generic_handler("probe.Probe", methods)
    server = grpc.server(futures.ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    say(port)
    sys.stdin.read()
    server.stop(0)


def call(mode, address, timeout_ms, *fields):
    job, timeout, reports = encode(*map(int, fields)), int(timeout_ms) / 1000, []
    with grpc.insecure_channel(address, DIRECT) as channel:
        grpc.channel_ready_future(channel).result(30)
        work = channel.unary_unary("/probe.Probe/Work")
        try:
            if mode == "work":
                reports.append(work(job, timeout))
            elif mode == "watch":
                for report in channel.unary_stream("/probe.Probe/Watch")(job, timeout):
                    reports.append(report)
            else:
                # Cancels at the first line of input, and keeps the connection until the last.
                pending = work.future(job, timeout)
                sys.stdin.readline()
                pending.cancel()
                sys.stdin.read()
            status = "OK"
        except grpc.RpcError as error:
            status = error.code().name
    say(status, len(reports), decode(reports[0], 1)[0] if reports else 0)


if __name__ == "__main__":
    serve() if sys.argv[1] == "serve" else call(*sys.argv[1:])
