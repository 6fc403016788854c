"""A server with a timer, and a client of it that connects anew for each request.

The argument says what its handler does: `quick` answers at once, and `slow` sleeps first. `client` is the client.
"""

import socket
import socketserver
import sys
import threading
import time


def back_off() -> None:
    time.sleep(0.04)


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.rfile.readline()
        if sys.argv[1] == "slow":
            back_off()
        self.wfile.write(b"done\n")


def heartbeat() -> None:
    while True:
        time.sleep(0.1)


def ask(port: int) -> None:
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        time.sleep(0.004)
        connection.sendall(b"get\n")
        connection.recv(16)
    time.sleep(0.012)


if sys.argv[1] == "client":
    for _ in range(int(sys.argv[3])):
        ask(int(sys.argv[2]))
else:
    threading.Thread(target=heartbeat, daemon=True).start()
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        print("port", server.server_address[1], "is open", flush=True)
        server.serve_forever()
