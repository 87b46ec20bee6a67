"""The inside of a worker process, which talks to the server over its standard streams."""

import logging
import os
import pickle
import signal
import sys
import threading
from typing import BinaryIO

from latentloom.engine.jobs.worker import Inbox

LENGTH_BYTES = 8


def frame(message: object) -> bytes:
    """Pickle is safe here: both ends of the pipe are this program."""
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches us too, but it is the server's to handle
    logging.basicConfig(format="%(message)s")
    incoming, outgoing = _take_streams()
    inbox, turn = Inbox(), threading.Lock()
    threading.Thread(target=_listen, args=(incoming, inbox), daemon=True).start()

    def send(message: object) -> None:
        try:
            with turn:
                outgoing.write(frame(message))
                outgoing.flush()
        except OSError:
            os._exit(0)

    make_worker = inbox.tasks.get()
    assert callable(make_worker)
    make_worker().work(inbox, send)


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes to ourselves, so that a node's print or input cannot disturb them."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams


def _listen(incoming: BinaryIO, inbox: Inbox) -> None:
    try:
        while length := int.from_bytes(incoming.read(LENGTH_BYTES)):
            inbox.put(pickle.loads(incoming.read(length)))
    finally:
        os._exit(0)  # the pipe closes however the server ends, so no worker outlives it
