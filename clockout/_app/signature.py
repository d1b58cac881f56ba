"""The arguments and result of a function, as JSON."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter

from clockout._app.calls import Input, UnknownField
from clockout._app.published import schema_digest
from clockout._core.errors import InvalidInput
from clockout._core.small_tools import cached_property
from clockout._core.text import suggest
from clockout._values.codec import ANY, FOR_UNKNOWN_TYPE, Codec
from clockout._values.encoding import digest
from clockout._values.notes import json_form
from clockout._values.schema_check import TAKES_MORE
from clockout._values.schemas import ArgumentSchemas

if TYPE_CHECKING:
    from clockout._values.annotations import Annotations


def _anything(*args: Any, **kwargs: Any) -> Any:
    """Stands for a function whose code is not at hand."""


_BY_NAME = inspect.signature(_anything)


def _may_change(value: Any) -> bool:
    """An object with nothing in it may be a sentinel, whose copy would not be the same."""
    if isinstance(value, tuple):
        return any(map(_may_change, value))
    has_state = getattr(value, "__dict__", None) or getattr(value, "__slots__", None)
    return type(value).__hash__ is None or (bool(has_state) and not callable(value))


class Signature:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | None,
        annotations: "Annotations | None" = None,
        *,
        of_one_item: bool = False,
    ) -> None:
        self._name = name
        self.what_it_returns = f"the result of {name}"
        self._signature = _BY_NAME
        self._codecs: dict[str, Codec] = {}
        self._unpacked: dict[str, Codec] = {}
        self.refusals: list[str] = []
        self._needs_positions = False
        self._unannotated = FOR_UNKNOWN_TYPE if function is None else ANY
        if function is not None:  # A producer that calls by name has no need of these.
            from clockout._values.annotations import Annotations
            from clockout._values.callables import needs_positions
            from clockout._values.parameter_codecs import ParameterCodecs

            found = ParameterCodecs(name, annotations or Annotations(function), of_one_item=of_one_item)
            self._signature, self._codecs, self._unpacked = found.signature, found.by_parameter, found.unpacked
            self.refusals = found.refusals
            self._needs_positions = needs_positions(function)
        self._parameters = parameters = list(self._signature.parameters.values())
        by_name = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._positions = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._keywords = {p.name for p in by_name}
        self._required = {p.name for p in by_name if p.default is Parameter.empty}
        self._all_by_name = len(by_name) == len(parameters)
        self._more_args = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._more_kwargs = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        # The codec of each parameter that goes by name, and what an error calls it.
        self._by_name = {it: (self._codecs.get(it, self._unannotated), self._label(it)) for it in self._keywords}
        self.result = self._codecs.get("return", ANY)

    def dump_input(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Input:
        args, kwargs = self._convert(Codec.dump, args, kwargs)
        return {"args": args, "kwargs": kwargs}

    def load_input(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_for_other_code: Callable[[InvalidInput], bool] | None = None,
    ) -> tuple[list[Any], dict[str, Any]]:
        """A model's unknown field may have been removed, and is passed over, unless it `is_for_other_code`."""
        try:
            loaded = self._convert(Codec.load_every_field if is_for_other_code else Codec.load, args, kwargs)
        except InvalidInput as error:
            if not is_for_other_code:
                raise
            loaded = self._convert(Codec.load, args, kwargs)
            if is_for_other_code(error):
                raise UnknownField(*error.args) from None
        if self._needs_positions:
            in_order, by_name = self.in_order(*loaded)
            return list(in_order), dict(by_name)
        return loaded

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The same call, with as much as possible given by position."""
        bound = self._signature.bind(*args, **kwargs)
        return bound.args, bound.kwargs

    def filled_in(self, input: Input, names: Iterable[str]) -> Input:
        """An input as this code would give it: with its models' new fields, and the defaults of these parameters."""
        args, kwargs = self.load_input(**copy.deepcopy(input))
        bound = self._signature.bind(*args, **kwargs)
        known = (self._signature.parameters[name] for name in names if name in self._keywords)
        added = {it.name: it.default for it in known if it.name not in bound.arguments}
        return self.dump_input(args, {**kwargs, **added})

    def with_fresh_defaults(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The same call, with a copy of each default that it uses and could change."""
        if not self._mutable_defaults:
            return args, kwargs
        bound = self._signature.bind(*args, **kwargs)
        for name, default in self._mutable_defaults.items():
            if name not in bound.arguments:
                with contextlib.suppress(TypeError):  # It holds a lock or a socket, and so is meant to be shared.
                    bound.arguments[name] = copy.deepcopy(default)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    @cached_property
    def _mutable_defaults(self) -> dict[str, Any]:
        return {it.name: it.default for it in self._parameters if _may_change(it.default)}

    def dump_result(self, value: Any) -> Any:
        return self.result.dump(self.what_it_returns, value)

    def load_result(self, plain: Any) -> Any:
        return self.result.load(self.what_it_returns, plain)

    @cached_property
    def digest(self) -> str:
        """Of its schema; or blank for annotations that have none, which only a worker refuses."""
        try:
            return schema_digest(self.schema())
        except Exception:
            return ""

    def schema(self) -> dict[str, Any]:
        """A JSON Schema of the keyword arguments. `x-positions` names those that may be given in order."""
        return {**self._schema, "properties": dict(self._schema["properties"])}

    @cached_property
    def _schema(self) -> dict[str, Any]:
        named = [p.name for p in self._parameters if p.kind is not p.VAR_POSITIONAL]
        try:
            found, shared = TypeAdapter.json_schemas(
                [(name, "validation", self._codecs.get(name, ANY).adapter) for name in named],
                schema_generator=ArgumentSchemas,
            )
        except PydanticUserError:  # A type with no JSON Schema: the worker alone can check it.
            found, shared = {}, {}
        properties = {name: found.get((name, "validation"), {TAKES_MORE: True}) for name in named}
        return {
            "type": "object",
            "additionalProperties": properties.pop(self._more_kwargs) if self._more_kwargs else False,
            "properties": properties,
            "required": [p.name for p in self._parameters if p.name in properties and p.default is Parameter.empty],
            "x-positions": self._positions,
            "x-more-args": self._more_args is not None,
            **shared,
            **({"x-validators": digest(validators)} if (validators := self._validators()) else {}),
        }

    def schema_with_defaults(self, names: Iterable[str]) -> dict[str, Any]:
        """With those of these arguments. One that cannot travel counts as null."""
        schema = self.schema()
        for name in set(names) & schema["properties"].keys() - set(schema["required"]):
            try:
                default = self._codecs.get(name, ANY).dump(name, self._signature.parameters[name].default)
            except InvalidInput:
                default = None
            schema["properties"][name] = {**schema["properties"][name], "default": json_form(default)}
        return schema

    @cached_property
    def whole_schema(self) -> dict[str, Any]:
        """With every default. It is never published, since one may be a secret."""
        return self.schema_with_defaults(self._signature.parameters)

    def _validators(self) -> list[str]:
        """The source of the functions that also decide what fits."""
        found = set()
        for function in (it for key, codec in self._codecs.items() if key != "return" for it in codec.shape.validators):
            with contextlib.suppress(OSError, TypeError):
                if not getattr(function, "__module__", "").startswith("pydantic"):
                    found.add(inspect.getsource(function))
        return sorted(found)

    def _convert(
        self, convert: Callable[[Codec, str, Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        if args or not (self._all_by_name and self._required <= kwargs.keys() <= self._keywords):
            args, kwargs = self._bind(args, kwargs)
        in_order = []
        for index, value in enumerate(args):
            key = self._positions[index] if index < len(self._positions) else self._more_args or ""
            in_order.append(convert(self._codecs.get(key, self._unannotated), self._label(key), value))
        by_name = {}
        for key, value in kwargs.items():
            codec, label = self._by_name.get(key) or (self._codec_for_more(key), self._label(key))
            by_name[key] = convert(codec, label, value)
        return in_order, by_name

    def _label(self, key: str) -> str:
        return f"{self._name}: argument {key}"

    def _codec_for_more(self, key: str) -> Codec:
        return self._unpacked.get(key) or self._codecs.get(self._more_kwargs or "", self._unannotated)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        if self._all_by_name:  # The common case, at a fraction of the cost of `inspect`.
            merged = {**dict(zip(self._positions, args, strict=False)), **kwargs} if args else kwargs
            if len(merged) == len(args) + len(kwargs) and self._required <= merged.keys() <= self._keywords:
                return (), merged
        if self._more_kwargs is None:
            for key in kwargs.keys() - self._signature.parameters.keys():
                raise InvalidInput(f"{self._name} has no argument {key!r}.{suggest(str(key), self._keywords)}")
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidInput(f"{self._name}: {error}") from None
        return bound.args, bound.kwargs
