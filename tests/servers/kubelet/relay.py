"""Forwards connections between network namespaces, from a loopback port to a Unix socket or the reverse."""

import contextlib
import socket
import threading


class Relay:
    """Forwards from `listen` to `target`. Each is a port on 127.0.0.1 or the path of a Unix socket."""

    def __init__(self, listen, target):
        self._target = target
        self._listener, address = _create_socket(listen)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind(address)
        self._listener.listen()
        _start_thread(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                _start_thread(self._forward_connection, self._listener.accept()[0])

    def _forward_connection(self, client):
        server, address = _create_socket(self._target)
        with client, server, contextlib.suppress(OSError):
            server.connect(address)
            response_thread = _start_thread(_copy_stream, server, client)
            _copy_stream(client, server)
            response_thread.join()


def _create_socket(endpoint):
    if not isinstance(endpoint, int):
        return socket.socket(socket.AF_UNIX), str(endpoint)
    tcp = socket.socket()
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tcp, ("127.0.0.1", endpoint)


def _copy_stream(source, destination):
    with contextlib.suppress(OSError):
        while chunk := source.recv(65536):
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


def _start_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
