"""The wire protocol as plugins/rpc/protocol.h states it, and small helpers of these tests."""

import io
import os
import re
import socket
import struct
import threading
from pathlib import Path

import rpc_records as records

PULSE, REPLY, FAULT, LOG, READY, FLOATS, CANCEL, BFLOATS = range(1, 9)
OPEN, CLOSE, DESCRIBE, ECHO, SUPPORTS, ALLOCATE, FREE, UPLOAD = range(16, 24)
DOWNLOAD, OFFER, COMPILE, SUBMIT, ENTER, CONNECT, ZEROS = range(24, 31)
GREETING, REQUEST, VERDICT = 128, 84, 288
PATIENCE = 120


def prompt(count):
    return "--prompt-tokens", ",".join(str(n * n % 251) for n in range(count))


RUN = (*prompt(70), "-n", 6, "--ignore-eos", "-c", 256)
SCORED = (*RUN, "--logprobs", 5)


def beside(split, *peers, timeout=None):
    """The flags of an even split over the local device and these workers."""
    flags = ["--rpc", ",".join(each.address for each in peers), "--split", split]
    for number in range(len(peers) if timeout else 0):
        flags += ["--set", f"device.rpc{number + 1}.timeout={timeout}"]
    return *flags, "-ts", ",".join("1" * (len(peers) + 1))


def device(name="far", **keys):
    return [word for key in keys for word in ("--set", f"device.{name}.{key}={keys[key]}")]


def alone(peer, **keys):
    """The flags that put the whole model on one worker."""
    return device(**{"plugin": "rpc-tcp", "address": peer.address} | keys)


def status_of(process, field):
    text = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", text)[1]) * (1024 if field.startswith("Vm") else 1)


def text(value):
    data = value.encode() + b"\0"
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


def frame(kind, body=b"", is_call=True):
    return struct.pack("<HHI", kind, is_call, len(body)) + body


def greeting(version=2, build="a test", has_key=False, public_key=b"\x09"):
    return struct.pack("<8sII32s80s", b"SPARKRPC", version, has_key, public_key, build.encode())


def request(**changed):
    """Without its proof."""
    fields = {"is_rank": 0, "transport": 0, "timeout": 600000, "spin": 0, "rails": 1}
    fields |= {"encrypt": 0, "has_aes": 0, "from_rank": 0, "to_rank": 0}
    return struct.pack("<9I16x", *(fields | changed).values())


class Frames:
    """A relay's filter that shows `look` each frame. If that gives bytes, they go in its place."""

    def __init__(self, look, opening=GREETING + REQUEST):
        self.look, self.opening, self.held = look, opening, b""

    def __call__(self, data):
        passed = [data[: self.opening]]
        self.held += data[self.opening :]
        self.opening -= len(passed[0])
        while len(self.held) >= 8:
            kind, is_call, length = struct.unpack_from("<HHI", self.held)
            if len(self.held) < 8 + length:
                break
            whole, self.held = self.held[: 8 + length], self.held[8 + length :]
            changed = self.look(kind, whole[8:])
            passed.append(changed if isinstance(changed, bytes) else whole)
        return b"".join(passed)


def phase_of(kind, body):
    """What a request belongs to, in a run of RUN. Admission's own step and upload are smaller."""
    if kind == UPLOAD and len(body) > 20000:
        return "load"
    if kind == SUBMIT and struct.unpack_from("<I", body, 24)[0] > 60:
        return "decode" if struct.unpack_from("<I", body, 8)[0] else "prefill"
    return None


def upon(phase, action):
    """A relay's filter that acts once, when the first request of that phase comes by."""
    once = threading.Lock()

    def look(kind, body):
        if phase_of(kind, body) == phase and once.acquire(blocking=False):
            action()

    return lambda: Frames(look)


def in_a_graph(prompt_tokens, action):
    """A relay's filter that acts at the third token, when a GPU has recorded its shape."""

    def look(kind, body):
        if kind == SUBMIT and struct.unpack_from("<I", body, 24)[0] == prompt_tokens + 3:
            action()

    return lambda: Frames(look)


class Client:
    """A client of our own, for a worker of the test's."""

    def __init__(self, worker, key=bytes(32), **changed):
        self.socket = socket.create_connection(("127.0.0.1", worker.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        private = os.urandom(32)
        own = greeting(public_key=records.x25519(private))
        self.socket.sendall(own)
        other = self.file.read(GREETING)
        said = own + other + request(**changed)
        said += records.derive(key, said)
        self.socket.sendall(said[-REQUEST:])
        said += self.file.read(VERDICT)
        self.verdict, self.cipher, reason = struct.unpack("<iI248s32x", said[-VERDICT:])
        self.reason, self.encrypt = reason.rstrip(b"\0").decode(), bytes
        if self.cipher:
            secret = records.derive(key, records.x25519(private, other[16:48]) + said)
            up, down = (
                records.Direction(self.cipher, records.derive(secret, end))
                for end in (b"caller", b"worker")
            )
            self.encrypt = up.encrypt
            self.file = io.BufferedReader(records.Decrypted(self.file, down), 1 << 16)

    def answer(self):
        """The kind, the status, and the rest or the message. All are None at the end."""
        while header := self.file.read(8):
            kind, _, length = struct.unpack("<HHI", header)
            body = self.file.read(length)
            if kind in (REPLY, FAULT):
                status = struct.unpack_from("<i", body)[0]
                return kind, status, body[8:].decode(errors="replace") if status else body[4:]
        return None, None, None

    def call(self, kind, body=b""):
        self.socket.sendall(self.encrypt(frame(kind, body)))
        answered, status, rest = self.answer()
        assert answered == REPLY
        return status, rest

    def close(self):
        self.file.close()
        self.socket.close()
