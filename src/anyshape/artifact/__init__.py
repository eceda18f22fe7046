"""The file that holds a compiled model. `docs/artifact.md` describes it."""

from anyshape.artifact.layout import MAGIC, Contents, Variant, this_platform
from anyshape.artifact.reading import Artifact, is_artifact
