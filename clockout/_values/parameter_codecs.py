"""The codec for each annotated parameter of a function, and for its result.

Some annotations need more than pydantic does. What cannot be rebuilt is refused, never guessed.
"""

import contextlib
import functools
import numbers
import operator
import typing
from collections.abc import Awaitable, Collection, Container, Coroutine, Iterator, Reversible, Sized
from types import GenericAlias, UnionType
from typing import Annotated, Any, get_args, get_origin

import typing_extensions
from pydantic import PydanticUndefinedAnnotation, PydanticUserError
from pydantic_core import PydanticCustomError, core_schema
from typing_extensions import is_typeddict

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._values.annotations import Annotations, Scope, Unavailable, names_in, written_on
from clockout._values.batch_items import item_of
from clockout._values.codec import ANY, Codec
from clockout._values.survey import Survey

_NEVER = (typing.NoReturn, typing.Never)
_ANY_ARGUMENTS = (typing.ParamSpecArgs, typing.ParamSpecKwargs, typing.TypeVarTuple)
_ABSTRACT = (Sized, numbers.Number, numbers.Real, numbers.Integral)


class _Only:
    """In place of a type: JSON's own values, which arrive exactly; or no value at all."""

    def __init__(self, why: str, *, takes_json: bool) -> None:
        self._why, self._takes_json = why, takes_json

    def __call__(self, value: Any) -> Any:
        if not (self._takes_json and Survey("it", value).is_plain):
            raise PydanticCustomError("cannot_travel", "{why}", {"why": self._why})
        return value

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self)

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {} if self._takes_json else {"not": {"description": self._why}}


class _Unresolved(Codec):
    """Another process may know the type, and have written a value in a form that only that type reads back."""

    def __init__(self, why: str, *, is_result: bool) -> None:
        self._why = f"its annotation cannot be resolved: {why}"
        super().__init__(Annotated[Any, _Only(self._why, takes_json=is_result)] | None)

    def load(self, what: str, plain: Any, *, extra: Any = None) -> None:
        if plain is not None:
            raise InvalidInput(f"{what}: {self._why}")


def codec_for(
    annotation: Any, scope: Scope, *, is_result: bool = False, of_one_item: bool = False
) -> tuple[Codec, list[str]]:
    """With the reasons for which it refuses values that the annotation allows."""
    try:
        hint, refusals = scope.evaluate(annotation), list[str]()
        if is_result and get_origin(hint) in (Awaitable, Coroutine) and get_args(hint):  # It is awaited first.
            hint = get_args(hint)[-1]
        if hint in _NEVER and is_result:
            return Codec(None), []
        if of_one_item:
            hint = item_of(hint, is_result=is_result)
        codec = _complete(hint, scope) or _with_arrays(hint, scope) or Codec(_usable(hint, scope, refusals, ()))
        codec.is_result = is_result
        return codec, refusals
    except Unavailable as why:
        return _Unresolved(str(why), is_result=is_result), [f"its annotation cannot be resolved: {why}"]


def _with_arrays(hint: Any, scope: Scope) -> Codec | None:
    return _complete(hint, scope, takes_arrays=True) if _names_arrays(hint) else None


def _names_arrays(hint: Any) -> bool:
    return any(f"{it.__module__}.{it.__name__}" == "numpy.ndarray" for it in _classes_in(hint, set()))


def codec_for_type(given: Any) -> Codec:
    """For the `type=` of a signal, a query or an update."""
    return ANY if given is Any else Codec(given, takes_arrays=_names_arrays(given))


def _complete(hint: Any, scope: Scope, *, takes_arrays: bool = False) -> Codec | None:
    """None if pydantic has no way to build it. The fields of its classes may name types that have to be found."""
    names: dict[str, Any] = {}
    try:
        codec = Codec(hint, takes_arrays=takes_arrays)
        while not codec.adapter.pydantic_complete:
            try:
                codec.adapter.rebuild(_types_namespace=names)
            except PydanticUndefinedAnnotation as error:
                if not error.name or error.name in names:
                    raise Unavailable(error.message) from None
                names[error.name] = _found_for_a_field(error.name, hint, scope)
    except (InvalidInput, PydanticUserError, TypeError):
        return None
    return codec


def _found_for_a_field(name: str, hint: Any, scope: Scope) -> Any:
    """Classes of two modules may mean different things by one name, and pydantic would give both the same."""
    found = []
    for kind in _classes_in(hint, set()):
        if name in names_in(kind):
            for place in (Scope(kind), *([scope] if "<locals>" in kind.__qualname__ else ())):
                with contextlib.suppress(NameError, Unavailable):
                    found.append(place.find(name))
                    break
    if not found or any(it != found[0] for it in found):
        raise Unavailable(f"a field's type, {name}, is not to be had at run time")
    return found[0]


def _classes_in(hint: Any, seen: set[type]) -> Iterator[type]:
    for part in get_args(hint):
        yield from _classes_in(part, seen)
    kind = get_origin(hint) or hint
    if type(kind).__name__ == "TypeAliasType" and kind not in seen:
        seen.add(kind)
        yield from _classes_in(kind.__value__, seen)
    for base in kind.__mro__ if isinstance(kind, type) else ():
        if base not in seen and not base.__module__.startswith("pydantic"):
            seen.add(base)
            yield base
            for annotation in written_on(base).values():
                with contextlib.suppress(NameError, Unavailable):
                    yield from _classes_in(Scope(base).evaluate(annotation), seen)


def _usable(hint: Any, scope: Scope, refusals: list[str], inside: tuple[Any, ...]) -> Any:
    """The annotation, with a stand-in for each part that pydantic cannot build."""
    if hint is ... or _complete(hint, scope):
        return hint
    origin, parts = get_origin(hint), get_args(hint)
    usable = functools.partial(_usable, scope=scope, refusals=refusals, inside=(*inside, hint))
    name = getattr(origin or hint, "__name__", None) or quoted(hint)
    if origin in (typing.Union, UnionType):
        return functools.reduce(operator.or_, map(usable, parts))
    if origin is Annotated:
        kept = typing.cast(Any, Annotated)[usable(parts[0]), *parts[1:]]
    elif typing.is_typeddict(hint) and hint not in inside:  # Before Python 3.12, pydantic takes only the backport.
        kept = typing.cast(Any, typing_extensions.TypedDict)(
            name,
            {
                key: (typing.Required if is_required else typing.NotRequired)[usable(it)]
                for key, it, is_required in keys_of(hint, scope)
            },
        )
    elif isinstance(hint, typing.TypeVar):
        kept = usable(scope.evaluate(hint.__bound__)) if hint.__bound__ else hint
    elif isinstance(parts[0] if name == "Unpack" else hint, _ANY_ARGUMENTS):
        kept = Any
    elif name in ("TypeGuard", "TypeIs"):
        kept = bool
    elif hint is typing.LiteralString:
        kept = str
    elif (origin or hint) in (Collection, Container, Reversible):
        kept = GenericAlias(list, tuple(map(usable, parts)) or (Any,))
    elif typing_extensions.is_protocol(origin or hint) or (origin or hint) in _ABSTRACT:
        why = f"{name} is a protocol, which names no class to rebuild, so only JSON's own values can travel"
        kept = Annotated[Any, _Only(why, takes_json=True)]
    elif isinstance(origin, type) and _complete(origin, scope):
        kept = GenericAlias(origin, tuple(map(usable, parts)))
    else:
        kept = hint
    if _complete(kept, scope):
        return kept
    refusals.append(f"{name} is not a type that can travel as JSON")
    return Annotated[Any, _Only(refusals[-1], takes_json=False)]


def keys_of(typed_dict: Any, scope: Scope) -> Iterator[tuple[str, Any, bool]]:
    """Each key, its type, and whether it is required."""
    for key, annotation in written_on(typed_dict).items():
        try:
            hint = (scope if "<locals>" in typed_dict.__qualname__ else Scope(typed_dict)).evaluate(annotation)
        except NameError as error:
            raise Unavailable(str(error)) from None
        if get_origin(hint) in (typing.Required, typing.NotRequired):
            yield key, get_args(hint)[0], get_origin(hint) is typing.Required
        else:
            yield key, hint, key in typed_dict.__required_keys__


class ParameterCodecs:
    def __init__(self, name: str, annotations: Annotations, *, of_one_item: bool = False) -> None:
        self.signature = annotations.signature()
        self.by_parameter: dict[str, Codec] = {}
        # Those of the keys in `**kwargs: Unpack[...]`.
        self.unpacked: dict[str, Codec] = {}
        # Which values are refused that the annotations allow, and why.
        self.refusals: list[str] = []
        more_kwargs = [it.name for it in self.signature.parameters.values() if it.kind is it.VAR_KEYWORD]
        try:
            for key, annotation, scope in annotations.written():
                if key in more_kwargs and (unpacked := _unpacked(annotation, scope)):
                    self.unpacked = unpacked
                    continue
                self.by_parameter[key], reasons = codec_for(
                    annotation, scope, is_result=key == "return", of_one_item=of_one_item
                )
                what = "the result" if key == "return" else f"argument {key}"
                self.refusals += [f"{what} of {name} will refuse values, since {why}" for why in reasons]
        except (NameError, TypeError, InvalidInput) as error:
            raise InvalidInput(f"the annotations of {name} cannot be used: {error}") from None


def _unpacked(annotation: Any, scope: Scope) -> dict[str, Codec]:
    with contextlib.suppress(Unavailable):
        hint = scope.evaluate(annotation)
        if getattr(get_origin(hint), "__name__", "") == "Unpack" and is_typeddict(keys := get_args(hint)[0]):
            return {name: codec_for(it, scope)[0] for name, it, _ in keys_of(keys, scope)}
    return {}
