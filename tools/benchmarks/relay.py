"""A loopback relay in front of a worker, which can delay a link, cut it, or look at its bytes."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable

Filter = Callable[[bytes], bytes]


class Relay:
    """`up` and `down` each make the filter of one connection: to the worker, and back."""

    def __init__(
        self,
        port: int,
        delay: float = 0,
        up: Callable[[], Filter] = lambda: bytes,
        down: Callable[[], Filter] = lambda: bytes,
    ) -> None:
        self.target, self.delay, self.filters = port, delay, (up, down)
        self.is_cut = False  # then all is swallowed, even the news that one end has closed
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.sockets = [self.listener]
        self.port: int = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                self.sockets.append(near)
                far = socket.create_connection(("127.0.0.1", self.target))
                self.sockets.append(far)
                for source, sink, make in zip((near, far), (far, near), self.filters, strict=True):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line: queue.SimpleQueue[tuple[float, bytes | None]] = queue.SimpleQueue()
                    for work in (self.read, source, line, make()), (self.write, sink, line):
                        threading.Thread(target=work[0], args=work[1:], daemon=True).start()

    def read(
        self,
        source: socket.socket,
        line: queue.SimpleQueue[tuple[float, bytes | None]],
        change: Filter,
    ) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                line.put((time.monotonic() + self.delay, change(data)))
        line.put((time.monotonic() + self.delay, None))

    def write(
        self, sink: socket.socket, line: queue.SimpleQueue[tuple[float, bytes | None]]
    ) -> None:
        with contextlib.suppress(OSError):
            while True:
                due, data = line.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                if data is None:
                    break
                if not self.is_cut:
                    sink.sendall(data)
            if not self.is_cut:
                sink.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
