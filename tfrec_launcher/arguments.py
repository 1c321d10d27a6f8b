"""The commands and their arguments."""

import argparse
from typing import NoReturn

from tfrec_launcher import options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="tfrec", description="Train, measure and export recommenders.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("demo", "train on a generated shop, explain, and export", _demo),
        ("train", "train a model on files of events", _train),
        ("update", "add events, users and items to a model, or remove some", _update),
        ("recommend", "write users' top items", _recommend),
        ("similar", "write items' most similar items", _similar),
        ("bought-together", "write the items most often in one order with each", _similar),
        ("recommend-users", "write items' likeliest users", _recommend_users),
        ("predict", "write a prediction for each pair of a user and an item", _predict),
        ("evaluate", "measure a model on files of test events", _evaluate),
        ("compare", "train the models that suit the data, and print their metrics", _compare),
        ("backtest", "train and test a model on each of the last periods", _backtest),
        ("export", "export for TF Serving, or to a .tflite file", _export),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        add_arguments(commands.add_parser(name, help=summary, description=description))
    return top


def _add_model_file(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help="a .keras file")


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", default="demo", help="the export's base folder (default: demo)")


def _train(command: argparse.ArgumentParser) -> None:
    options.add_data(command)
    options.add_model(command, ", or auto for the best on validation data")
    command.add_argument("--trials", type=int, help="tune the model's settings, in this many runs")
    command.add_argument("--metric", metavar="NAME", help="what auto and --trials choose by")
    command.add_argument("--keep-seen", action="store_true", help="count repeats in that metric")
    options.add_fitting(command)
    command.add_argument("--out", required=True, help="the .keras file to write")


def _update(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    command.add_argument("events", nargs="*", help="new events, under the training column names")
    options.add_tables(command)
    options.add_ids(command, "--forget", help="users to remove")
    options.add_ids(command, "--retire", help="items never to list again")
    options.add_fitting(command)
    command.add_argument("--out", help="the .keras file to write (default: replace the model)")
    options.add_reading(command)


def _recommend(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    options.add_ids(command, "--users", "--user", dest="user_ids", help="default: everyone")
    options.add_ids(command, "--basket", help="items just chosen; with no --users, by a visitor")
    command.add_argument("--explain", action="store_true", help="add a reason to each row")
    command.add_argument("--explain-parts", action="store_true", help="and what it is worded from")
    options.add_output(command)
    options.add_list_options(command)
    options.add_reading(command)


def _similar(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    options.add_ids(command, "--items", "--item", dest="item_ids", help="default: all")
    options.add_output(command)
    options.add_rules(command)


def _recommend_users(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    options.add_ids(command, "--items", "--item", dest="item_ids", help="default: all")
    options.add_ids(command, "--users", dest="user_ids", help="the only users to choose from")
    options.add_output(command)
    options.add_moment(command)


def _predict(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    command.add_argument("pairs", nargs="+", help="the user and item columns, and any context")
    options.add_output(command, lists=False)
    options.add_reading(command)


def _evaluate(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    command.add_argument("events", nargs="+", help="events that the model does not hold")
    options.add_metrics(command)
    command.add_argument("--intervals", action="store_true", help="add 95%% intervals")
    command.add_argument("--by-segment", action="store_true", help="add kinds of users and items")
    command.add_argument("--by-user", metavar="FILE", help="write each user's metrics")
    options.add_reading(command)


def _compare(command: argparse.ArgumentParser) -> None:
    options.add_data(command)
    command.add_argument(
        "--test-size",
        type=float,
        default=0.2,
        help="the latest share, or a random one with no --time",
    )
    command.add_argument("--models", nargs="+", metavar="NAME", help="default: all that suit")
    command.add_argument("--by-segment", action="store_true", help="add kinds of users and items")
    options.add_metrics(command)


def _backtest(command: argparse.ArgumentParser) -> None:
    options.add_data(command)
    options.add_model(command)
    command.add_argument("--period", default="28D", help="each period's length (default: 28D)")
    command.add_argument("--folds", type=int, default=3, help="how many periods (default: 3)")
    command.add_argument("--epochs", type=int, help="default: a number that suits the data")
    options.add_metrics(command)


def _export(command: argparse.ArgumentParser) -> None:
    _add_model_file(command)
    command.add_argument("target", nargs="?", help="a base folder for versions, or a .tflite file")
    command.add_argument("--out", help="the same as target")
    command.add_argument(
        "-k", "--k", type=int, default=10, help="the length of the default signature's lists"
    )
    options.add_ids(command, "--exclude", help="items to leave out for good")
    command.add_argument(
        "--recall",
        type=float,
        metavar="SHARE",
        help="search approximately, and find this share of the exact lists, as in 0.95",
    )
    group = command.add_argument_group("for a .tflite file")
    for flag, summary in {
        "--quantize": "store one byte per number",
        "--rules": "add the inputs for rules",
        "--times": "add the inputs for times",
        "--keep-seen": "allow the history's items in a list",
    }.items():
        group.add_argument(flag, action="store_true", help=summary)
