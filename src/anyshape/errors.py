"""The errors that anyshape raises."""


class AnyshapeError(Exception):
    """Base of every error that anyshape raises on purpose."""


class InvalidModel(AnyshapeError):
    """The model or the options are malformed, or no shape can satisfy them."""


class Unsupported(AnyshapeError):
    """The model is valid, but needs something that anyshape cannot compile."""


class InvalidInput(AnyshapeError):
    """The arguments of a call are not ones that the model accepts."""


class ShapeError(InvalidInput):
    """The shapes of a call's arguments break one of the model's requirements."""


class OutOfMemory(AnyshapeError, MemoryError):
    """A call needs more memory than there is. The model can still be used."""


class InternalError(AnyshapeError):
    """A fault in anyshape itself."""
