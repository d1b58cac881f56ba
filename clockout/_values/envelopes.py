"""What stands in the place of a value that is sealed, or stored apart.

    {"$clockout": "$sealed:<key's id><salt>:<nonce and cipher text, in base64>$"}
    {"$clockout": "$large:<id>:<size>:<pieces>:<checksum>:<key's id>:<blob store's id>$"}

No stored value looks like these, since `notes.py` wraps one that has the key. The text between the dollar signs is a
*token*. A sealed token may also stand inside a text, such as an error's message.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from clockout._core.text import in_bytes

MARK = "$clockout"
SEALED = "$sealed:"
_LARGE = "$large:"
COMPRESSED = "$zlib:"  # For a traceback. See failures.py.
START, END = b'{"$clockout":"', b'"}'
START_OF_ANY = START + b"$"
START_OF_LARGE = START + _LARGE.encode()

HIDDEN = "(sealed)"
# In the place of a checksum: the value is a list of outcomes, which _vault/lua/lib/gathering.lua has written.
GATHERED = -1

# The fields of an event, a message or an answer that hold a user's value. Only the first few may be stored apart.
MAY_BE_LARGE = ("input", "result", "payload")
HOLD_VALUES = (*MAY_BE_LARGE, "details", "keys", "sent", "seed")


class Reference(NamedTuple):
    """To a large value. The last two are blank if it is not sealed, and if it is in Redis."""

    id: str
    size: int
    pieces: int
    checksum: int
    key: str
    blob_store: str

    @property
    def token(self) -> str:
        return f"{_LARGE}{':'.join(map(str, self))}$"

    @classmethod
    def of(cls, token: str) -> Self:
        _, id, size, pieces, checksum, key, blob_store = token.removesuffix("$").split(":")
        return cls(id, int(size), int(pieces), int(checksum), key, blob_store)


def token_in(stored: Any) -> str | None:
    """None for any value that is at hand."""
    token = stored.get(MARK) if type(stored) is dict else None
    return token if type(token) is str and token.startswith((SEALED, _LARGE)) else None


def reference_in(stored: Any) -> Reference | None:
    token = token_in(stored)
    return Reference.of(token) if token and token.startswith(_LARGE) else None


def references_in(event: Mapping[str, Any]) -> dict[str, Reference]:
    """By their fields."""
    found = {}
    for name in MAY_BE_LARGE:
        if type(value := event.get(name)) is dict and MARK in value and (reference := reference_in(value)):
            found[name] = reference
    return found


def digest_in(stored: Any) -> dict[str, Any] | None:
    """Of an argument of which a history has no more: see _runs/replay/digests.py."""
    known = stored.get(MARK) if type(stored) is dict else None
    return known if type(known) is dict and "digest" in known else None


def in_words(stored: Any) -> str:
    """For a digest, or an envelope that has not been opened."""
    if known := digest_in(stored):
        return f"(a value of {in_bytes(known['size'])}, with the digest {known['digest'][:12]})"
    reference = reference_in(stored)
    return f"(a value of {in_bytes(reference.size)})" if reference else HIDDEN
