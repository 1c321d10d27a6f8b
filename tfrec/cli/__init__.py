"""The commands of `tfrec`. Their arguments are in `tfrec_launcher`."""

from argparse import Namespace

from tfrec.cli import lists, measuring, publishing, training
from tfrec.cli.outputs import check_outputs

COMMANDS = {
    "demo": publishing.demo,
    "train": training.train,
    "update": training.update,
    "recommend": lists.recommend,
    "similar": lists.similar,
    "bought-together": lists.similar,
    "recommend-users": lists.recommend_users,
    "predict": lists.predict,
    "evaluate": measuring.evaluate,
    "compare": measuring.compare,
    "backtest": measuring.backtest,
    "export": publishing.export,
}


def run(arguments: Namespace) -> None:
    check_outputs(arguments)
    COMMANDS[arguments.command](arguments)
