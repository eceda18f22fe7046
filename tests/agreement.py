"""The contract, the interpreter and compiled code must agree on which shapes are valid, and on the results' shapes."""

import random
from collections import Counter

from anyshape.errors import InvalidInput, ShapeError
from anyshape.runtime.sampling import random_inputs
from tests.cases.replay import interpreted


def _attempt(call, *arguments):
    try:
        return call(*arguments)
    except InvalidInput as error:
        return error


def _spoilt(rng, array, in_rank):
    """The array with one axis a little longer or shorter, or else with one more axis."""
    if not array.size or not array.ndim or in_rank:
        return array[None]
    axis = rng.randrange(array.ndim)
    extent = max(array.shape[axis] + rng.choice([-1, 1, 2, 5]), 0)
    return array.take([i % array.shape[axis] for i in range(extent)], axis)


def check_agreement(model, graph, trials, sizes):
    """Each third trial has an input spoilt. Returns how many calls were accepted, and how many refused by shape."""
    rng, signature, interpret = random.Random(0), model.signature, interpreted(graph)
    verdicts = Counter()
    for trial in range(trials):
        feeds = random_inputs(signature, {}, near={name: rng.choice(sizes) for name in signature.dimensions})
        for attempt in range(8 if trial % 3 == 2 and feeds else 0):
            name = rng.choice(list(feeds))
            feeds[name] = _spoilt(rng, feeds[name], in_rank=attempt == 7)
            if isinstance(_attempt(signature.output_shapes, {k: x.shape for k, x in feeds.items()}), ShapeError):
                break
        shapes = {name: x.shape for name, x in feeds.items()}
        promised = _attempt(signature.output_shapes, shapes)
        ran = [_attempt(call, *feeds.values()) for call in (model, interpret)]
        refusals = [isinstance(result, InvalidInput) for result in ran]
        assert refusals[0] == refusals[1], (shapes, ran)
        if isinstance(promised, InvalidInput):
            assert all(refusals), (shapes, promised)
            verdicts["refused"] += 1
        elif any(refusals):
            assert any(c.from_data or c.when.from_data for c in signature.requirements), (shapes, ran)
        else:
            for port, *arrays in zip(signature.outputs, *ran, strict=True):
                for array in arrays:
                    pairs = zip(promised[port.name], array.shape, strict=True)
                    assert all(said in (None, got) for said, got in pairs), (shapes, port, array.shape)
            verdicts["accepted"] += 1
    return verdicts
