"""Prepares text for Lucene's English analyser, the same way for the index and for a query.

That analyser stems, but needs spaces between words. No one analyser of Neo4j's also folds letters
and splits Korean, Thai and Khmer. So outside the Latin, Greek and Cyrillic scripts each character
is indexed by itself, and a query looks for short runs of them.
"""

import unicodedata

import regex
from anyascii import anyascii

_ALPHABETS = r"\p{Latin}\p{Greek}\p{Cyrillic}"
_JOINED = rf"[\p{{L}}--[{_ALPHABETS}]]\p{{M}}*"
_CHARACTER = regex.compile(_JOINED, regex.V1)
_TERM = regex.compile(
    rf"((?:{_JOINED})+)|(?:[[\p{{L}}&&[{_ALPHABETS}]]\p{{N}}]\p{{M}}*['\u2019.]?)+", regex.V1
)
# Each of these is about a syllable, so two make a word. Other scripts need three.
_SYLLABLES = regex.compile(r"[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}]")
# Accents, the vowel points of Hebrew and Arabic, and what only shapes or breaks a word
_SILENT = regex.compile(
    r"[\u0300-\u036f\u02b0-\u02ff\u0640\p{Cf}[\p{M}&&[\u0590-\u06ff]]]", regex.V1
)
_LATIN = regex.compile(r"[\p{Latin}--\p{ASCII}]", regex.V1)
# Arabic's alef maksura and teh marbuta, and Persian's yeh and kaf, are typed either way.
_ALIKE = str.maketrans("\u0649\u06cc\u06a9\u0629", "\u064a\u064a\u0643\u0647")
_ELIDED = regex.compile(r"\b(\p{L}++)['\u2019](\p{L}++)")
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_JOINERS = regex.compile("[_:;,\u00b7]")


def indexed(text: str) -> str:
    """Turkish and French join words by an apostrophe, so such a word counts whole and apart."""
    return _CHARACTER.sub(r" \g<0> ", _ELIDED.sub(r"\g<0> \1 \2", _folded(text)))


def terms(text: str) -> tuple[list[str], list[str]]:
    """Its words, the longest first, and its runs of characters. None has Lucene's syntax."""
    words, runs = [], []
    for found in _TERM.finditer(_folded(text)):
        if found[1]:
            letters, size = _CHARACTER.findall(found[1]), 2 if _SYLLABLES.match(found[1]) else 3
            runs += [
                " ".join(letters[at : at + size]) for at in range(max(len(letters) - size + 1, 1))
            ]
        else:
            words.append(found[0].rstrip("'\u2019.")[:255])
    return sorted(dict.fromkeys(words), key=len, reverse=True), [*dict.fromkeys(runs)]


def _folded(text: str) -> str:
    """Without case or accents, and apart where Lucene would keep two words together."""
    bare = unicodedata.normalize("NFC", _SILENT.sub("", unicodedata.normalize("NFKD", text)))
    plain = _LATIN.sub(lambda letter: anyascii(letter[0]).lower(), bare.casefold())
    return _JOINERS.sub(" ", _THOUSANDS.sub("", plain.translate(_ALIKE)))
