"""`tfrec export`, and `tfrec demo`, which goes from data to an export."""

from argparse import Namespace

import pandas as pd

from tfrec import datasets, evaluation, models
from tfrec import export as exports
from tfrec.cli import words
from tfrec.cli.training import fit
from tfrec.files.paths import local_path
from tfrec.models.saving import load


def export(arguments: Namespace) -> None:
    target = arguments.target or arguments.out
    if not target or (arguments.target and arguments.out):
        raise ValueError("Give one folder or .tflite file to export to.")
    for flag in ("quantize", "rules", "times", "keep_seen"):
        if getattr(arguments, flag) and not target.endswith(".tflite"):
            raise ValueError(f"--{flag.replace('_', '-')} is for a .tflite file.")
    model = load(local_path(arguments.model))
    exclude = arguments.exclude and words.item_ids(arguments.exclude, model.data)
    if target.endswith(".tflite"):
        options = {name: vars(arguments)[name] for name in ("quantize", "rules", "times", "recall")}
        options |= {"exclude": exclude, "exclude_seen": not arguments.keep_seen}
        print(exports.tflite(model, target, **options))
    else:
        print(exports.saved_model(model, target, arguments.k, exclude, arguments.recall))


def demo(arguments: Namespace) -> None:
    shop = datasets.shop()
    training, test = shop.rating_data().split_random(0.2, seed=0)
    print(training, end="\n\n")
    model, baseline = models.AFM(training), models.Popularity(training)
    fit(model)
    results = {type(x).__name__: evaluation.evaluate(x, test) for x in (model, baseline)}
    print(pd.DataFrame(results).T.round(3))
    for user in shop.users.drop_duplicates("chooses_by").itertuples():
        print(f"\nUser {user.user}, whose hidden favourites are {', '.join(user.favourites)}:")
        for item in model.recommend(user.user, k=3)["item"]:
            print(f"  Film {item}: {model.reason(user.user, item)}")
    print(f"\nWrote the SavedModel {exports.saved_model(model, arguments.out)}")
