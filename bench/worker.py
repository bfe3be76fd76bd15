# mypy: disable-error-code="import-not-found,untyped-decorator"
"""A process that owns some rows. A crash or a ruined CUDA context costs only the row that caused it."""

import importlib
import multiprocessing
import os
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any


class WorkerError(Exception):
    pass


def serve(connection: Connection, module: str) -> None:
    """Calls functions of a module by name. Only workers import it, since PyTorch takes seconds to load."""
    # The workers fill the cores already, and pools of their own would only take time to start.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    functions = importlib.import_module(module)

    while True:
        function, arguments = connection.recv()
        try:
            connection.send((True, getattr(functions, function)(*arguments)))
        except Exception as error:  # noqa: BLE001
            traceback.print_exc(limit=-3)
            connection.send((False, f"{type(error).__name__}: {error}"))
        sys.stderr.flush()


class Worker:
    def __init__(self, module: str = "catalogue") -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, module))
        self.process.start()
        theirs.close()

    def ask(self, function: str, *arguments: object) -> None:
        try:
            self.connection.send((function, arguments))
        except OSError as error:
            raise WorkerError("the process has ended") from error

    def answer(self, seconds: float) -> Any:
        try:
            if not self.connection.poll(max(seconds, 0)):
                raise WorkerError("it ran out of time; see --patience")
            succeeded, value = self.connection.recv()
        except (EOFError, OSError) as error:
            raise WorkerError("the process has ended") from error
        if not succeeded:
            raise WorkerError(value)
        return value

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
