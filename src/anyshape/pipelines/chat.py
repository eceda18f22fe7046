"""Renders a model's chat template, in Jinja's sandbox, with the names that transformers gives one."""

from __future__ import annotations

import datetime
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import jinja2.ext
import jinja2.sandbox
from jinja2 import nodes

from anyshape.errors import InvalidInput, InvalidModel, OutOfMemory

_MOST_SECONDS = 10
"""Of the processor. A long chat takes milliseconds."""


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Looks at the clock on every call. Each trip of a loop is made to call, so that loops and recursion end."""

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if time.thread_time() > context.parent["_deadline"]:
            raise InvalidModel(f"the model's chat template does not finish in {_MOST_SECONDS} seconds")
        return super().call(context, function, *args, **kwargs)

    def bounded(self, source: str) -> nodes.Template:
        parsed = self.parse(source)
        for loop in list(parsed.find_all(nodes.For)):
            trip = nodes.Call(nodes.Name("_trip", "load"), [], [], None, None)
            loop.test = trip if loop.test is None else nodes.And(trip, loop.test)
        parsed.set_environment(self).set_lineno(1)
        return parsed


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: str) -> NoReturn:
    raise InvalidInput(f"the model's chat template refuses these messages: {reason}")


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    layout = {"separators": options.get("separators"), "sort_keys": options.get("sort_keys", False)}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        names = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.datetime.now().strftime(form)}
        try:
            self._template = environment.from_string(
                environment.bounded(source), {**special_tokens, **names, "_trip": lambda: True}
            )
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise InvalidModel(f"the model's chat template is malformed: {error}") from None

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """The text that asks for the assistant's next turn. As in transformers, a key whose value is None is absent."""
        messages = [{key: value for key, value in message.items() if value is not None} for message in messages]
        deadline = time.thread_time() + _MOST_SECONDS
        try:
            return self._template.render(
                messages=messages, tools=None, documents=None, add_generation_prompt=True, _deadline=deadline
            )
        except jinja2.exceptions.SecurityError as error:
            raise InvalidModel(f"the model's chat template tried something unsafe: {error}") from None
        except MemoryError:
            raise OutOfMemory("memory ran out in the model's chat template") from None
        except (jinja2.TemplateError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise InvalidInput(f"the model's chat template fails on these messages: {error}") from None
