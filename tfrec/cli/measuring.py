"""`tfrec evaluate`, `tfrec compare` and `tfrec backtest`."""

from argparse import Namespace

from tfrec import evaluation
from tfrec.cli import words
from tfrec.cli.inputs import Layout, list_options, print_report, training_data
from tfrec.cli.tables import Tables
from tfrec.files.paths import local_path
from tfrec.files.writing import check_table_name, write_table
from tfrec.models.saving import load


def evaluate(arguments: Namespace) -> None:
    if arguments.by_user:
        check_table_name(arguments.by_user)
    model = load(local_path(arguments.model))
    data, tables = model.data, Tables(arguments)
    layout = Layout.of_model(tables, data)
    more = [*data.context.features, *(data.items.logged if arguments.where else ())]
    test = layout.events("events", ["user", "item", "rating", "click"], more)
    options = list_options(arguments, layout, data)
    with tables.naming():
        result = evaluation.Evaluation(model, test, arguments.metrics, **options)
    if arguments.by_user:
        write_table([result.by_user().reset_index()], arguments.by_user)
    intervals = result.intervals() if arguments.intervals else None
    for name, value in result.metrics.items():
        values = [value] if intervals is None else intervals.loc[name]
        print(name, *(f"{x:.4f}" for x in values), sep="\t")
    if arguments.by_segment:
        print(f"\n{result.by_segment().round(4).to_string()}")


def compare(arguments: Namespace) -> None:
    builders = [words.model_builder(name, tags=arguments.tags) for name in arguments.models or ()]
    tables = Tables(arguments)
    data, layout = training_data(arguments, tables)
    table = evaluation.compare(
        *evaluation.hold_out(data, arguments.test_size),
        arguments.metrics,
        {build.func.__name__: build for build in builders} or None,
        arguments.tags,
        **list_options(arguments, layout, data),
    )
    print_report(data, tables)
    print(f"\n{table}")
    if arguments.by_segment:
        print(f"\n{table.by_segment().round(4).to_string()}")


def backtest(arguments: Namespace) -> None:
    build = words.model_builder(arguments.kind, arguments.set, arguments.tags, arguments.seed)
    tables = Tables(arguments)
    data, layout = training_data(arguments, tables)
    options = list_options(arguments, layout, data) | {"epochs": arguments.epochs}
    table = evaluation.backtest(
        build, data, arguments.metrics, arguments.period, arguments.folds, **options
    )
    table.index = [f"{x.left:%Y-%m-%d %H:%M} to {x.right:%Y-%m-%d %H:%M}" for x in table.index]
    table.loc["mean"] = table.mean()
    print_report(data, tables)
    print(f"\n{table.round(4).to_string()}")
