"""Engines take turns in rounds, so that a machine whose speed drifts treats all alike."""

import multiprocessing
import statistics
import time

import numpy as np


def pause():
    """Waits until the last engine's threads have stopped spinning."""
    time.sleep(0.12)


def median(run, seconds):
    """The median time of a call, over `seconds` or three calls, whichever takes longer."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def lowest_medians(runs, rounds, seconds):
    """Of functions in this process."""
    medians = np.empty((rounds, len(runs)))
    for turn, which in np.ndindex(medians.shape):
        pause()
        medians[turn, which] = median(runs[which], seconds)
    return medians.min(0)


def start(serve, *arguments):
    """Runs `serve(pipe, *arguments)` in a new process, and gives the other end of the pipe."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs, *arguments), daemon=True).start()
    theirs.close()
    return ours


def answer(pipe, one_round):
    """In an engine's process: sends `one_round(seconds)` at each turn."""
    while (seconds := pipe.recv()) is not None:
        pipe.send(one_round(seconds))


def take(pipes, rounds, seconds):
    """What each engine answers in each round."""
    answers = {name: [] for name in pipes}
    for name in list(pipes) * rounds:
        pause()
        pipes[name].send(seconds)
        answers[name].append(pipes[name].recv())
    for pipe in pipes.values():
        pipe.send(None)
    return answers
