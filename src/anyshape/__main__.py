"""`python -m anyshape`."""

from anyshape.cli import main

main()
