"""The names that a secret is likely to go under."""

import re

WORDS = r"pass(?:word|wd|phrase)|secret|token(?!s)|(?:api|access|private)[-_]?key|authorization|credential|cookie"
_NAME = re.compile(WORDS, re.IGNORECASE)


def is_secret(name: object) -> bool:
    return bool(_NAME.search(str(name)))
