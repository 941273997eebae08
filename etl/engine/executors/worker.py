"""The main loop of a worker process."""

from __future__ import annotations

import os
import pickle
import socket
import sys
from typing import Any

from etl.core import runtime
from etl.core.budget import peak_bytes
from etl.errors import Error, TransformError, from_user_code
from etl.units import MIB


def serve(descriptor: int) -> None:
    try:
        _answer(socket.socket(fileno=descriptor).makefile("rwb"))
    except (EOFError, ConnectionError, pickle.UnpicklingError):  # the parent has gone, and no one listens
        os._exit(0)


def _answer(stream: Any) -> None:
    pickled, has_own_code, without_pandas = pickle.load(stream)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core has a worker of its own
    runtime.reuse_blocks(16 * MIB)
    if has_own_code:
        runtime.load_arrow()
    else:
        runtime.load_arrow_alone()
    from etl.core.source import WrongGuess
    from etl.engine.executors.processes import send

    try:
        try:
            task = pickle.loads(pickled)
        except Exception as error:
            raise from_user_code(
                TransformError, "loading the transform in a worker", error, "--stateless"
            ) from None
        if without_pandas:
            runtime.keep_pandas_out()
        while True:
            for part in task.parts(pickle.load(stream)):
                send(stream, part)
            sys.stdout.flush()
            send(stream, peak_bytes(shared=False))
    except (Error, WrongGuess, OSError) as error:
        sys.stdout.flush()
        send(stream, error)
        stream.read()
