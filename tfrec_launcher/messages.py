"""The library's messages, in the command line's terms."""

import re

_FLAGS = {
    "`dayfirst=True`": "--dayfirst",
    "`dayfirst=False`": "--no-dayfirst",
    "exclude_seen=False": "--keep-seen",
    "item_attributes": "--item-attribute",
    "cross_validate": "tfrec compare",
    **{x: "--" + x.replace("_", "-") for x in ("at_most", "item_name", "min_rating", "test_size")},
    **{f"{x}=": f"--{x} " for x in ("at", "boost", "click", "history", "rating", "time", "where")},
}
_NAME = "|".join(map(re.escape, _FLAGS))
# Quoted text is the user's own, and stays as it is.
_TERM = re.compile(
    rf"(?<![\w/.-])(?:'[^']*'|(?P<name>{_NAME})|`(?P<flag>\w+)(?:=(?P<value>.*?))?`)"
)


def with_flags(message: str) -> str:
    """Turns Python's arguments, such as min_rating and `sep=';'`, into flags."""

    def flag(term: re.Match) -> str:
        if term["flag"]:
            return f"--{term['flag']} {term['value'] or ''}".strip()
        return _FLAGS[term["name"]] if term["name"] else term[0]

    return _TERM.sub(flag, message)
