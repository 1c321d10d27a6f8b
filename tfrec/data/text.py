"""Text in any language, as tokens."""

import unicodedata

import regex

# These scripts put no spaces between words (or, in Korean, join particles to them). Overlapping
# pairs of characters stand in for words, as in most search engines.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc]"
_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+|\p{{Emoji_Presentation}}")
_PAIR = regex.compile(rf"{_UNSPACED}{{2}}|(?<!{_UNSPACED}){_UNSPACED}(?!{_UNSPACED})")


def tokenize(text: str) -> list[str]:
    """The words of `text`, without case, by Unicode's letter and script properties."""
    text = unicodedata.normalize("NFKC", text).casefold()
    pairs = [] if text.isascii() else _PAIR.findall(text, overlapped=True)
    return _WORD.findall(text) + pairs
