"""Judging tests in another process."""

import multiprocessing

from suites.conformance.cases import judge


def serve(connection):
    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        try:
            connection.send((judge(*job), ""))
        except Exception as error:
            connection.send(("failed", " ".join(f"{type(error).__name__}: {error}".split())))


class Worker:
    """A process that judges tests. One that crashes or hangs costs only the test that it was running."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def judge(self, job, timeout):
        try:
            self.connection.send(job)
            if self.connection.poll(timeout):
                return self.connection.recv()
            problem = f"no answer in {timeout} s"
        except (EOFError, OSError):
            self.process.join()
            problem = f"crashed with status {self.process.exitcode}"
        self.process.kill()
        self.__init__()
        return "failed", problem
