"""The command line's arguments."""

import argparse
from typing import NoReturn

MODELS = ("afm", "cdl", "dumn", "ktgan", "popularity")
ROLES = {
    "rating": "ratings",
    "time": "times",
    "weight": "counts or strengths",
    "click": "clicks in an impression log: 0/1 or a time",
    "like": "likes, in the same form",
    "dislike": "dislikes, in the same form",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="tfrec", description="Train, measure and export recommenders.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, model: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if model:
            added.add_argument("model", help="a .keras file")
        return added

    demo = command("demo", "train on a generated shop, explain, and export")
    demo.add_argument("--out", default="demo", help="the SavedModel's base folder (default: demo)")

    train = command("train", "train a model on a file of events")
    _add_data(train)
    train.add_argument("--model", choices=MODELS, default="afm", type=str.lower)
    train.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a model's argument"
    )
    train.add_argument("--seed", type=int, default=0)
    _add_fitting(train)
    train.add_argument("--out", required=True, help="the .keras file to write")

    compare = command("compare", "train the models that suit the data, and print their metrics")
    _add_data(compare)
    compare.add_argument(
        "--test-size",
        type=float,
        default=0.2,
        help="the latest share, or a random one with no --time",
    )
    compare.add_argument("--metrics", nargs="+")

    update = command("update", "add events, users and items to a model, and train on", model=True)
    update.add_argument("events", nargs="?", help="new events, under the training column names")
    _add_tables(update)
    update.add_argument("--forget", nargs="+", default=[], metavar="USER", help="users to remove")
    _add_fitting(update)
    update.add_argument("--out", help="the .keras file to write (default: replace the model)")
    _add_reading(update)

    evaluate = command("evaluate", "measure a model on a file of test events", model=True)
    evaluate.add_argument("events")
    evaluate.add_argument("--metrics", nargs="+", help="such as rmse ndcg@10")
    _add_reading(evaluate)

    recommend = command("recommend", "write users' top items as CSV", model=True)
    recommend.add_argument(
        "--users", "--user", nargs="+", action="extend", metavar="ID", help="default: everyone"
    )
    recommend.add_argument("-k", "--k", type=int, default=10)
    recommend.add_argument("--history", metavar="FILE", help="events that the model has not seen")
    recommend.add_argument("--exclude", nargs="+", metavar="ITEM")
    recommend.add_argument(
        "--keep-seen", action="store_true", help="allow items that a user has seen"
    )
    recommend.add_argument("--explain", action="store_true", help="add a reason to each row")
    recommend.add_argument("--out", help="the CSV file to write (default: standard output)")
    _add_reading(recommend)

    export = command("export", "export for TF Serving, or to a .tflite file", model=True)
    export.add_argument("target", nargs="?", help="a base folder for versions, or a .tflite file")
    export.add_argument("--out", help="the same as target")
    export.add_argument(
        "-k", "--k", type=int, default=10, help="the length of the default signature's lists"
    )
    export.add_argument("--exclude", nargs="+", metavar="ITEM", help="items to leave out for good")
    export.add_argument("--quantize", action="store_true", help="for .tflite: one byte per number")
    return top


def _add_data(command: argparse.ArgumentParser) -> None:
    command.add_argument("events", help="CSV, TSV, Parquet or JSON Lines, with a row per event")
    group = command.add_argument_group("columns of the events")
    for role in ("user", "item"):
        group.add_argument(f"--{role}", default=role, metavar="COLUMN", help=f"default: {role}")
    for role, meaning in ROLES.items():
        group.add_argument(f"--{role}", metavar="COLUMN", help=meaning)
    group.add_argument(
        "--min-rating", type=float, help="the lowest rating that is liking (default: the mean)"
    )
    group = command.add_argument_group(
        "features",
        "Each is COLUMN[:KIND[:SEPARATOR]], such as 'genres:category:|' or plot:text. "
        "KIND is category (the default), number, text or vector.",
    )
    for name in ("--item-feature", "--user-feature", "--context"):
        group.add_argument(name, action="append", default=[], metavar="FEATURE")
    group.add_argument(
        "--tags", metavar="COLUMN", help="the category feature that holds tags, for ktgan"
    )
    _add_tables(command)
    _add_reading(command)


def _add_tables(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("tables")
    group.add_argument("--items", metavar="FILE", help="the item column and item features")
    group.add_argument("--users", metavar="FILE", help="the user column and user features")
    group.add_argument("--graph", metavar="FILE", help="the columns head, relation and tail")
    group.add_argument("--links", metavar="FILE", help="the item column, and entity")


def _add_fitting(command: argparse.ArgumentParser) -> None:
    command.add_argument("--epochs", type=int, help="default: a number that suits the data")
    command.add_argument("--checkpoint", metavar="FOLDER", help="lets an interrupted run resume")


def _add_reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading files")
    group.add_argument(
        "--names",
        type=lambda text: text.split(","),
        metavar="A,B,C",
        help="the events' columns, with no header",
    )
    group.add_argument("--sep", help="the events' separator (default: detected)")
    group.add_argument("--encoding", default="utf-8", choices=("utf-8", "utf-16", "latin-1"))
    group.add_argument(
        "--dayfirst", action=argparse.BooleanOptionalAction, help="how to read 01/02/2024"
    )
    group.add_argument(
        "--decimal", choices=(",", "."), metavar="MARK", help="how to read 1,234: ',' or '.'"
    )
