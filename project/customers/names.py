"""Capitalises a name that was typed in one case. Any other is spelt as its owner spells it."""

import re

_WORD = re.compile(r"[\w\u0300-\u036f'\u2019]+")
# Markup and the micro sign would mean something else in capitals.
_NOT_WORDS = re.compile(r"[<\u00b5]|&\w+;")
_APOSTROPHES = "'\u2019"
# Words that keep a spelling of their own after the first word of a name.
_SUFFIXES = {word.lower(): word for word in ("II", "III", "IV", "GmbH", "LLC", "LLP", "PLC")}
_DOTLESS_I = "\u0131"


def capitalise(name: str) -> str:
    """Both ada north and ADA NORTH become Ada North. Ludwig van Beethoven stays as it is."""
    # ß has no capital on a keyboard, so it is also found among capitals.
    if not (name.islower() or name.replace("ß", "").isupper()):
        return name
    if _NOT_WORDS.search(name):
        return name
    turkish = "İ" in name or _DOTLESS_I in name
    if not turkish and "I" in name and ("Ş" in name or "Ğ" in name):
        # Nothing tells whether this I is the Turkish one, whose small letter has no dot.
        return name
    return _WORD.sub(lambda word: _word(word[0], word.start() == 0, turkish), name)


def _word(word: str, is_first: bool, turkish: bool) -> str:
    if not is_first and (suffix := _SUFFIXES.get(word.lower())):
        return suffix
    if not word.isalpha() and any(map(str.isdecimal, word)):
        return word
    if turkish:
        small = word.replace("I", _DOTLESS_I).replace("İ", "i").lower()
        return re.sub("^i", "İ", small).capitalize()
    small = word.lower()
    if small[0] in _APOSTROPHES:
        return small[0] + small[1:].capitalize()
    # O'Dell and McKay have a second capital. Macy's has none.
    if len(small) > 3 and (small[1] in _APOSTROPHES or small.startswith("mc")):
        return small[:2].capitalize() + small[2:].capitalize()
    return small.capitalize()
