"""Encryption, with AES-256-GCM.

A key encrypts nothing itself. Each process draws a salt, and derives a key of its own from that. So however busy a
fleet is, no one key meets enough random nonces for two of them to be alike.
"""

import functools
import hashlib
import hmac
import os
import re
from base64 import b64decode, b64encode
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping
from os import urandom
from typing import Any

from clockout._core.errors import InvalidInput, MissingKey, ValueLost
from clockout._values import envelopes, failures
from clockout._values.allowance import KEYS
from clockout._values.encoding import dumps, loads
from clockout._values.envelopes import MARK, SEALED

_KEY_BYTES, _NONCE_BYTES = 32, 12
# A header is a key's id and a salt, both in hex.
_ID, _HEADER = 8, 24
_PREFIX = envelopes.START + SEALED.encode()
_HEADER_AT, _HEADER_END = len(_PREFIX), len(_PREFIX) + _HEADER
_BODY = _HEADER_END + 1
_DAMAGED = "a sealed value has been damaged, or changed by somebody who had no key"
_TOKEN = re.compile(r"\$sealed:[0-9a-f]{24}:[A-Za-z0-9+/=]+\$")
# A note says in our own words what is going on. What follows a colon or a bracket may quote a user's values.
_QUOTING = re.compile(r": | (?=\()")
_TEXTS = ("message", "traceback")


def new_key() -> str:
    return b64encode(urandom(_KEY_BYTES)).decode()


def ability_for(key_id: str) -> str:
    return f"key {key_id}"


class Keyring:
    """The first key seals, and all of them open. With none it seals nothing, and says which key it lacks."""

    def __init__(self, given: str | Iterable[str] | None, *, parsed: list[bytes] | None = None) -> None:
        """Without any, it reads the environment."""
        what, given = ("keys", given) if given is not None else (KEYS, os.environ.get(KEYS) or None)
        keys = _parsed(what, given) if parsed is None else parsed
        self._keys = {self._derived(key, b"id").hex()[:_ID]: key for key in keys}
        self.ids = list(self._keys)
        self.seals = bool(keys)
        self._cipher_for = functools.lru_cache(maxsize=4096)(self._new_cipher)
        if self.seals:
            self._header = self.ids[0].encode() + urandom((_HEADER - _ID) // 2).hex().encode()
            self._encrypt, self._start = self._cipher_for(self._header).encrypt, _PREFIX + self._header + b":"

    @classmethod
    def empty(cls) -> "Keyring":
        return cls(None, parsed=[])

    def seal(self, data: bytes) -> bytes:
        """An envelope, as JSON. This and the three that follow change nothing if there is no key."""
        if not self.seals:
            return data
        nonce = urandom(_NONCE_BYTES)
        return self._start + b2a_base64(nonce + self._encrypt(nonce, data, None), newline=False) + b'$"}'

    def seal_text(self, text: str) -> str:
        return str(loads(self.seal(text.encode(errors="backslashreplace")))[MARK]) if self.seals and text else text

    def seal_note(self, note: str) -> str:
        """Its beginning stays readable, so that an operator with no key can tell what a task or a run waits for."""
        found = self.seals and _QUOTING.search(note)
        return note[: found.end()] + self.seal_text(note[found.end() :]) if found else note

    def seal_error(self, error: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its type stays readable, for counting."""
        if not self.seals:  # A text that quotes a token must not be taken for one.
            quoting = (name for name in _TEXTS if SEALED in error[name])
            return {**error, **{name: _TOKEN.sub(envelopes.HIDDEN, error[name]) for name in quoting}}
        sealed = {name: self.seal_text(error[name]) for name in _TEXTS}
        return {**error, **sealed, **({"details": self.seal_value(error["details"])} if "details" in error else {})}

    def seal_value(self, plain: Any) -> Any:
        return loads(self.seal(dumps(plain))) if self.seals else plain

    def seal_piece(self, data: bytes, name: bytes) -> bytes:
        """With no base64. It opens only under the same `name`, so no piece can take another's place."""
        nonce = urandom(_NONCE_BYTES)
        return b"".join([self._header, nonce, self._encrypt(nonce, data, name)])

    def open(self, envelope: bytes) -> bytes:
        cipher = self._cipher_for(envelope[_HEADER_AT:_HEADER_END])
        try:
            body = a2b_base64(envelope[_BODY:-3])
            data: bytes = cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], None)
        except Exception:
            raise ValueLost(_DAMAGED) from None
        return data

    def open_token(self, token: str) -> bytes:
        return self.open(envelopes.START + token.encode() + envelopes.END)

    def open_value(self, stored: Any) -> Any:
        """One that is not sealed comes back as it is."""
        token = envelopes.token_in(stored)
        return loads(self.open_token(token)) if token and token.startswith(SEALED) else stored

    def open_error(self, error: Mapping[str, Any]) -> dict[str, Any]:
        opened = {name: self.open_text(error[name]) for name in _TEXTS if name in error}
        opened |= {"traceback": failures.expanded(opened["traceback"])} if "traceback" in opened else {}
        return {**error, **opened, **({"details": self.open_value(error["details"])} if "details" in error else {})}

    def open_piece(self, piece: bytes, name: bytes) -> bytes:
        cipher, body = self._cipher_for(piece[:_HEADER]), memoryview(piece)[_HEADER:]
        try:
            data: bytes = cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], name)
        except Exception:
            raise ValueLost(_DAMAGED) from None
        return data

    def open_text(self, text: str) -> str:
        return _TOKEN.sub(lambda it: self.open_token(it[0]).decode(), text) if SEALED in text else text

    def shown_text(self, text: str) -> str:
        """As far as it can be opened."""
        try:
            return self.open_text(text)
        except (MissingKey, ValueLost):
            return _TOKEN.sub(envelopes.HIDDEN, text)

    def shown_error(self, error: Mapping[str, Any] | None) -> dict[str, Any] | None:
        if error is None:
            return None
        try:
            return self.open_error(error)
        except (MissingKey, ValueLost):
            return {"type": error["type"], **{name: self.shown_text(error[name]) for name in _TEXTS}}

    def check_has(self, key_id: str) -> None:
        if key_id not in self._keys:
            has = f"only {', '.join(self.ids)}" if self.ids else "no key"
            why = f"a value is sealed with the key {key_id}, and its reader has {has}. Add it to that process's {KEYS}"
            raise MissingKey(why, ability_for(key_id))

    def secret_of(self, key_id: str, purpose: bytes) -> bytes:
        return self._derived(self._keys[key_id], purpose)

    def _new_cipher(self, header: bytes) -> Any:
        self.check_has(key_id := header[:_ID].decode(errors="replace"))
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Most fleets have no need of it.

        return AESGCM(self.secret_of(key_id, b"values " + header))

    @staticmethod
    def _derived(key: bytes, purpose: bytes) -> bytes:
        return hmac.digest(key, b"clockout " + purpose, hashlib.sha256)


def _parsed(what: str, given: str | Iterable[str] | None) -> list[bytes]:
    """No error quotes what was given, which may be a key with a slip in it."""
    if given is None:
        return []
    advice = "It takes keys of 32 bytes in base64, with commas between them. `starter keys new` prints one"
    texts = given.split(",") if isinstance(given, str) else list(given) if isinstance(given, Iterable) else []
    keys = []
    for number, text in enumerate(texts or [""], 1):
        try:
            keys.append(b64decode(text.strip().translate(str.maketrans("-_", "+/")), validate=True))
        except (ValueError, TypeError, AttributeError):
            raise InvalidInput(f"key {number} of {what} is not text in base64. {advice}") from None
        if len(keys[-1]) != _KEY_BYTES:
            raise InvalidInput(f"key {number} of {what} has {len(keys[-1])} bytes. {advice}")
    return keys
