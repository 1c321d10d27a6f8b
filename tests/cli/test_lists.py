import io
from pathlib import Path

import pandas as pd
import pytest

import tfrec
from tests.export.apps import App
from tests.support import SHOP, assert_same_lists
from tfrec.cli import lists


def table(result):
    assert result[0] == 0, result[2]
    return pd.read_csv(io.StringIO(result[1]))


def test_rules(tfrec_, shop):
    for options, items in {
        "": [8, 7, 6],
        "--where brand=Birch,Elm": [5, 4, 3],
        "--where 'brand=Ash, Sons' --exclude 7,6": [8],
        "--where 'price>=5' --where 'price<=7.5'": [3, 2],
        "--at-most brand=1": [8, 5, 2],
        "--boost brand=Elm:100": [2, 1, 8],
        "--candidates 1 4": [4, 1],
    }.items():
        found = table(tfrec_(f"recommend m.keras --users new -k 3 {options}"))
        assert found["item"].tolist() == items, options
        assert found["name"].tolist() == [f"'=Item {n}" for n in items]
    for rule, named in (("size=3", "--item-attribute"), ("price<3", "'price<=20'")):
        assert named in tfrec_(f"recommend m.keras --where {rule}")[2]


def test_a_basket_needs_no_user(tfrec_, shop):
    found = table(tfrec_("recommend m.keras --basket 8,6 -k 2"))
    assert found["item"].tolist() == [7, 5] and "user" not in found


def test_shards_and_parts_add_up_to_everyones_lists(tfrec_, shop, monkeypatch):
    monkeypatch.setattr(lists, "ROWS_AT_ONCE", 4)
    for n in (1, 2, 3):
        assert tfrec_(f"recommend m.keras -k 2 --shard {n}/3 --out lists/{n}.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("lists"), tfrec.load("m.keras").recommend(k=2))
    assert tfrec_("recommend m.keras --shard 0/3")[0] == 1
    model = tfrec.load("m.keras")
    second = model.recommend(k=2, shard=(2, 3))
    pd.testing.assert_frame_equal(second, pd.read_parquet("lists/2.parquet"))
    for wrong in ({"shard": (4, 3)}, {"shard": 2}, {"users": "u1"}, {"history": [8]}):
        with pytest.raises(ValueError, match="shard"):
            model.recommend(**({"shard": (1, 3)} | wrong))
    assert "--shard" in tfrec_("recommend m.keras --basket 8 --shard 1/2")[2]


def test_a_tflite_file_can_take_rules_and_list_repeats(tfrec_, shop):
    assert tfrec_("export m.keras m.tflite --rules --keep-seen")[0] == 0
    app, history = App(Path("m.tflite")), pd.DataFrame({"user": ["new"], "item": [8]})
    no_rules = app.rule_inputs([{"where": {}, "at_most": {}, "boost": {}}])
    assert 8 in app.recommend(history, ["new"], 100, **no_rules)["item"].tolist()
    assert "--keep-seen is for a .tflite" in tfrec_("export m.keras served --keep-seen")[2]


def test_users_for_an_item_have_not_seen_it(tfrec_, shop):
    assert set(table(tfrec_("recommend-users m.keras --items 6"))["user"]) == {"u6", "u7"}


def test_bought_together_follows_the_order_column(tfrec_):
    Path("a.csv").write_text("user,item,order\n1,a,7\n1,b,7\n1,c,8\n2,c,9\n2,d,9\n")
    tfrec_("train a.csv --order order --model popularity --out m.keras")
    assert table(tfrec_("bought-together m.keras"))["similar"].tolist() == ["b", "a", "d", "c"]


def test_reasons_keep_their_columns_from_part_to_part(tfrec_, shop, monkeypatch):
    monkeypatch.setattr(lists, "ROWS_AT_ONCE", 1)  # the first user has seen everything
    assert tfrec_("recommend m.keras -k 1 --explain-parts --out a.parquet")[0] == 0
    expected = tfrec.load("m.keras").recommend(k=1, reasons="structured")
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), expected)


def test_similar_items_and_predictions_are_the_models(tfrec_):
    line = "train ratings.csv --rating rating --items items.csv --item-attribute genre"
    assert tfrec_(f"{line} --epochs 1 --out m.keras")[0] == 0
    model, later = tfrec.load("m.keras"), SHOP.ratings.iloc[2000:2400]
    assert_same_lists(
        table(tfrec_("similar m.keras --items 1,2 -k 3 --at-most genre=1")),
        model.similar_items([1, 2], 3, at_most={"genre": 1}),
    )
    found = table(tfrec_("predict m.keras later.csv"))
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(later), abs=1e-5)


def test_evaluate_takes_the_rules_and_a_raw_log(tfrec_, shop):
    Path("test.csv").write_text("user,item\nx,5\ny,5\nz,4\nz,8\n,5\n")
    line = "evaluate m.keras test.csv --metrics hit_rate@1"
    assert tfrec_(line)[1] == "hit_rate@1\t0.3333\n"
    output = tfrec_(f"{line} --where brand=Birch --intervals --by-segment --by-user u.jsonl")[1]
    assert output.startswith("hit_rate@1\t0.6667\t") and "new users" in output
    hits = pd.read_json("u.jsonl", lines=True).set_index("user")["hit_rate@1"]
    assert hits.to_dict() == {"x": 1, "y": 1, "z": 0}


def test_compare_and_backtest_give_pythons_figures(tfrec_):
    SHOP.ratings.to_csv("all.csv", index=False)
    data, kind = tfrec.Dataset(SHOP.ratings, time="time"), tfrec.models.Popularity
    options = {"metrics": ["recall@20"], "exclude": [1, 2], "exclude_seen": False}
    line = "all.csv --time time --metrics recall@20 --exclude 1,2 --keep-seen"
    train, test = data.split_by_time(0.2)
    recall = tfrec.evaluate(kind(train), test, **options)["recall@20"]
    assert f"{recall:.4f}" in tfrec_(f"compare {line} --models popularity --by-segment")[1]
    recall = tfrec.backtest(kind, data, period="7D", folds=2, **options)["recall@20"].mean()
    output = tfrec_(f"backtest {line} --model popularity --period 7D --folds 2")[1]
    assert float(output.split()[-1]) == pytest.approx(recall, abs=1e-4)


def test_auto_saves_the_winner_trained_on_everything(tfrec_, monkeypatch):
    quick = {"Popularity": tfrec.models.Popularity}
    monkeypatch.setattr("tfrec.evaluation.comparison.MODELS", quick)
    output = tfrec_("train ratings.csv --model auto --metric recall@5 --out m.keras")[1]
    assert "recall@5" in output and "Wrote m.keras: Popularity, with 2,000 events" in output
