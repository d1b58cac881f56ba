"""The codec for each annotated parameter of a function, and for its result."""

import contextlib
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from clockout._core.errors import InvalidInput
from clockout._define.annotations import Annotations, Scope
from clockout._define.codec import Codec
from clockout._define.odd_types import codec_for, keys_of
from clockout._define.type_checking import Unavailable


class ParameterCodecs:
    def __init__(self, name: str, annotations: Annotations) -> None:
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
                self.by_parameter[key], reasons = codec_for(annotation, scope, is_result=key == "return")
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
