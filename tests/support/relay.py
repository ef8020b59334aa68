"""Listens in on what a model says to a test's own worker."""

import collections
import contextlib
import ctypes
import select
import socket
import struct
import threading

import numpy as np

from framework.native.bindings import native

Node = collections.namedtuple("Node", "op parameter operands matrix")

_COMPUTE_GRAPH = 10
_TENSOR = np.dtype([
    ("id", "u8"), ("type", "u4"), ("buffer", "u8"), ("ne", "u4", 4), ("nb", "u4", 4), ("op", "u4"),
    ("op_params", "i4", 16), ("flags", "i4"), ("src", "u8", 10), ("place", "u8", 3), ("name", "S68"),
])  # fmt: skip


@contextlib.contextmanager
def relay(address, sent=None):
    """Its own address, and the bytes that have passed: [to the worker, from it]. `sent` gets the first."""
    host, port = address.split(":")
    counts = [0, 0]

    def carry(ends):
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            side = ends.index(select.select(ends, [], [])[0][0])
            if not (data := ends[side].recv(1 << 20)):
                return
            counts[side] += len(data)
            if sent is not None and side == 0:
                sent.extend(data)
            ends[1 - side].sendall(data)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, socket.create_connection((host, int(port))) as worker:
                    carry([client, worker])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", counts
        listener.shutdown(socket.SHUT_RDWR)


def last_graph(sent):
    """Its nodes, in the order in which they run."""
    start = 0
    while start < len(sent):
        command, size = struct.unpack_from("<BQ", sent, start)
        start += 9 + size
        if command == _COMPUTE_GRAPH:
            graph = bytes(sent[start - size : start])
    (n_nodes,) = struct.unpack_from("<I", graph, 4)
    tensors = {each["id"]: each for each in np.frombuffer(graph, _TENSOR, offset=12 + 8 * n_nodes)}
    names = {key: each["name"].decode() for key, each in tensors.items()}
    name_of = ctypes.CDLL(native.__file__).ggml_op_name
    name_of.restype = ctypes.c_char_p
    nodes = [tensors[each] for each in np.frombuffer(graph, "u8", n_nodes, offset=8)]
    return [
        Node(name_of(int(each["op"])).decode(), each["op_params"][0], each["src"], names.get(each["src"][0]))
        for each in nodes
    ]
