"""The commands of `tfrec`. Their arguments are in `tfrec_launcher`."""

from tfrec.cli.commands import compare, demo, evaluate, export, recommend, train, update

__all__ = ["compare", "demo", "evaluate", "export", "recommend", "train", "update"]
