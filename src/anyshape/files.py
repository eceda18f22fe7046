"""Opening a user's file, and saying what it is when it is not what it should be."""

from __future__ import annotations

import io
import os

from anyshape.errors import InvalidModel


def open_to_read(path: str | os.PathLike[str]) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InvalidModel(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def impostor(start: bytes) -> str | None:
    """What a failed download left in a model's place, judged by its first bytes. It continues "FILE ..."."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "is empty"
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body")):
        return "is an HTML page; download the file itself rather than the page that shows it"
    return None
