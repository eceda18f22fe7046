"""The file that holds a compiled model. `docs/contributing/artifact.md` describes it."""

from anyshape.formats.artifact.layout import MAGIC, Contents, Method, Variant, this_platform
from anyshape.formats.artifact.reading import Artifact, is_artifact
from anyshape.formats.artifact.weights import Pieces, WeightPool
