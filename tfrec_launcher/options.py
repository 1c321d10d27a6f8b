"""The groups of options that several commands share."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

_SIGNALS = {
    "rating": "ratings",
    "time": "times",
    "weight": "counts or strengths; a negative one is a return",
    "click": "clicks in an impression log: 0/1 or a time",
    "like": "likes, in the same form",
    "dislike": "dislikes, in the same form",
    "order": "the order or basket of each event",
}


def add_data(command: ArgumentParser) -> None:
    command.add_argument("events", nargs="+", help="files, folders or patterns: a row per event")
    group = command.add_argument_group("columns of the events")
    for role in ("user", "item"):
        group.add_argument(f"--{role}", default=role, metavar="COLUMN", help=f"default: {role}")
    for role, meaning in _SIGNALS.items():
        group.add_argument(f"--{role}", metavar="COLUMN", help=meaning)
    group.add_argument(
        "--min-rating", type=float, help="the lowest rating that is liking (default: the mean)"
    )
    group = command.add_argument_group(
        "features, names and attributes",
        "Their columns may be in --items and --users, or in the events. A FEATURE is "
        "COLUMN[:KIND[:SEPARATOR]], such as 'genres:category:|' or plot:text. KIND is category "
        "(the default), number, text or vector.",
    )
    for name in ("--item-feature", "--user-feature", "--context"):
        group.add_argument(name, action="append", default=[], metavar="FEATURE")
    group.add_argument("--item-name", metavar="COLUMN", help="the name to show beside an item")
    group.add_argument(
        "--item-attribute",
        "--item-attributes",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that --where, --at-most and --boost may use",
    )
    group.add_argument("--tags", metavar="COLUMN", help="the category feature with KTGAN's tags")
    add_tables(command)
    add_reading(command)


def add_tables(command: ArgumentParser) -> None:
    group = command.add_argument_group("tables")
    group.add_argument("--items", metavar="FILE", help="the item column, and what describes items")
    group.add_argument("--users", metavar="FILE", help="the user column and user features")
    group.add_argument("--graph", metavar="FILE", help="the columns head, relation and tail")
    group.add_argument("--links", metavar="FILE", help="the item column, and entity")


def add_model(command: ArgumentParser, more_help: str = "") -> None:
    summary = f"the name of a model in tfrec.models (default: afm){more_help}"
    command.add_argument("--model", dest="kind", default="afm", metavar="NAME", help=summary)
    command.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a model's argument"
    )
    command.add_argument("--seed", type=int, default=0)


def add_fitting(command: ArgumentParser) -> None:
    command.add_argument("--epochs", type=int, help="default: a number that suits the data")
    command.add_argument("--checkpoint", metavar="FOLDER", help="lets an interrupted run resume")


def add_ids(command: ArgumentParser, *flags: str, **settings: Any) -> None:
    """An option that takes ids, with spaces or commas between them."""
    command.add_argument(*flags, nargs="+", action="extend", metavar="ID", **settings)


def add_rules(command: ArgumentParser) -> None:
    add_ids(command, "--candidates", help="the only items to choose from")
    add_ids(command, "--exclude", help="items to leave out")
    group = command.add_argument_group("rules on item attributes", "Each may be repeated.")
    for flag, examples in {
        "--where": "in_stock=true, brand=a,b or 'price<=20'",
        "--at-most": "brand=2",
        "--boost": "brand=a:2, which makes brand a twice as likely",
    }.items():
        group.add_argument(flag, action="append", metavar="RULE", help=f"such as {examples}")


def add_moment(command: ArgumentParser) -> None:
    command.add_argument("--keep-seen", action="store_true", help="allow what a user has seen")
    command.add_argument("--at", metavar="TIME", help="the moment that lists are for, or 'any'")


def add_list_options(command: ArgumentParser) -> None:
    """How users' lists are made, whether to write them or to measure them."""
    command.add_argument("--history", metavar="FILE", help="events that the model has not seen")
    add_moment(command)
    add_rules(command)


def add_metrics(command: ArgumentParser) -> None:
    command.add_argument("--metrics", nargs="+", metavar="NAME", help="such as rmse ndcg@10")
    add_list_options(command)


def add_output(command: ArgumentParser, lists: bool = True) -> None:
    if lists:
        command.add_argument("-k", "--k", type=int, default=10, help="a list's length")
        command.add_argument("--shard", metavar="N/M", help="only the Nth of M parts, as in 2/8")
    command.add_argument(
        "--out", metavar="FILE", help=".csv, .tsv, .parquet or .jsonl (default: print CSV)"
    )


def add_reading(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "reading files",
        "--names and --sep are for the events, and --encoding for every file. For one other "
        "table, put its name first, as in --names items=id,title.",
    )
    for flag, metavar, summary in (
        ("--names", "A,B,C", "the columns of a file with no header"),
        ("--sep", "SEP", "the separator (default: detected)"),
        ("--encoding", "NAME", "needed for text that is not UTF-8, UTF-16 or Windows-1252"),
        ("--missing", "[COLUMN=]VALUE", "a value that stands for an empty cell"),
        ("--unrated", "VALUE", "a value of the rating column that stands for no rating"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)
    group.add_argument("--filter", metavar="SQL", help="the events to keep: \"Country = 'France'\"")
    group.add_argument("--dayfirst", action=BooleanOptionalAction, help="how to read 01/02/2024")
    group.add_argument(
        "--decimal", choices=(",", "."), metavar="MARK", help="how to read 1,234: ',' or '.'"
    )
