import threading
from pathlib import Path

import tfrec
from tfrec.cli import training
from tfrec_launcher import main

RAW = """31/01/2024;A1;Mug;2;17.0;UK
31/01/2024;22;Jug;1;18.0;UK
31/01/2024;22;Jug;3;?;UK
31/01/2024;23;Pot;1;19.0;FR
31/01/2024;24;Pan;1;18.0;UK
01/02/2024;A1;damaged;-2;17.0;UK
"""


def users():
    return set(tfrec.load("m.keras").data.users.vocabulary.ids)


def test_a_raw_export_trains_and_the_next_day_needs_no_options(tfrec_):
    Path("day1.csv").write_text(RAW)
    Path("day2.csv").write_text("02/03/2024;22;Blue jug;1;20.0;UK\n02/03/2024;25;Cup;1;21.0;FR\n")
    columns = "--names time,item,name,n,user,land --time time --weight n --item-name name"
    reading = "--missing user=? --filter \"land = 'UK'\""
    status, output, errors = tfrec_(
        f"train day1.csv {columns} {reading} --model popularity --out m.keras"
    )
    assert (status, errors) == (0, "")
    for part in ("5 rows: 2 events", "1 by guests", "1 return,", "1 returned", "left out 1 more"):
        assert part in output.splitlines()[0]
    assert tfrec_("update m.keras day2.csv")[::2] == (0, "")
    data = tfrec.load("m.keras").data
    assert users() == {17, 18, 20} and "Blue jug" in set(data.items.names)
    assert data.events.columns["time"].max() == 1_709_337_600  # 2 March


def test_each_table_takes_its_own_names_and_a_column_may_have_a_colon(tfrec_):
    Path("a.dat").write_text("1::7::0\n1::8::4\n2::7::5\n")
    Path("b.dat").write_text("7|red\n8|blue\n")
    line = "train a.dat --names user,item,stars --rating stars --unrated 0 --items b.dat "
    line += "--names items=item,kind:token --item-feature kind:token --model popularity"
    status, _, errors = tfrec_(f"{line} --out m.keras")
    data = tfrec.load("m.keras").data
    assert status == 0 and "1 rows have no 'stars'" in errors and data.scale.rating_mean == 4.5
    assert list(data.items.fields.features) == ["kind:token"]


def test_an_ambiguous_date_asks_for_the_flag(tfrec_):
    Path("a.csv").write_text("user,item,time\n1,2,01/02/2024\n")
    assert "give --dayfirst or --no-dayfirst" in tfrec_("train a.csv --time time --out m.keras")[2]


def test_prices_change_and_items_retire_with_no_training(tfrec_, shop, monkeypatch):
    monkeypatch.setattr(training, "fit", None)
    Path("prices.csv").write_text("item,price\n3,99\n")
    assert tfrec_("update m.keras --items prices.csv --retire 7,8")[0] == 0
    items = tfrec.load("m.keras").data.items
    assert items.attributes.loc[items.vocabulary.encode([3])[0]].tolist() == ["Birch", 99]
    assert set(items.vocabulary.ids[items.retired[1:]]) == {7, 8}


def test_forget_splits_at_commas_that_are_no_part_of_an_id(tfrec_):
    Path("a.csv").write_text('user,item\na,1\nb,1\nc,2\nd,2\n"c,d",3\n"e, f",3\ne,4\n')
    tfrec_("train a.csv --model popularity --out m.keras")
    output = tfrec_("update m.keras --forget a,b c,d 'e, f' 'e, g'")[1]
    assert "forgot 4 of 5 users" in output and users() == {"c", "d", "e"}


def test_two_updates_at_once_both_take_effect(tfrec_, shop, monkeypatch):
    second = threading.Thread(target=main, args=(["update", "m.keras", "--forget", "u2"],))
    save = training._save

    def save_after_the_second_has_started(*arguments):
        monkeypatch.setattr(training, "_save", save)
        second.start()
        second.join(timeout=2)  # without the lock, it would end here and be overwritten
        save(*arguments)

    monkeypatch.setattr(training, "_save", save_after_the_second_has_started)
    assert tfrec_("update m.keras --forget u1")[0] == 0
    second.join()
    assert users() == set(shop["user"]) - {"u1", "u2"}


def test_no_output_replaces_an_input_or_another_output(tfrec_, shop, tmp_path):
    Path("soft.csv").symlink_to("m.keras")
    Path("hard.csv").hardlink_to("shop.csv")
    Path("log.keras").symlink_to("shop.csv")
    Path("m.tflite.json").symlink_to("m.keras")
    before = {x: x.read_bytes() for x in tmp_path.iterdir()}
    for line in (
        "recommend m.keras --out soft.csv",
        f"recommend m.keras --history shop.csv --out {tmp_path}/new/../shop.csv",
        "predict m.keras 'sh*.csv' --out hard.csv",
        "evaluate m.keras shop.csv --by-user ./shop.csv",
        "train shop.csv --out log.keras",
        "update m.keras shop.csv --out log.keras",
        "train shop.csv --out n.keras --checkpoint ./n.keras",
        "export m.keras m.keras",
        "export m.keras m.tflite",
    ):
        status, _, errors = tfrec_(line)
        assert status == 1 and ("would replace" in errors or "one file" in errors), line
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before


def test_online_retail_as_published(tfrec_, real_data):
    file = real_data("online-retail") / "online-retail" / "online_retail.csv.gz"
    columns = "--user CustomerID --item StockCode --time InvoiceDate --weight Quantity"
    line = f"train {file} {columns} --item-name Description --model popularity --out m.keras"
    assert "Read 541,909 rows" in tfrec_(line)[1]
    assert 17850 in users()


def test_a_databases_flags_a_quiet_hour_and_a_remembered_filter(tfrec_):
    Path("day.csv").write_text("user,item,in_stock,land\n1,7,1,UK\n1,8,0,UK\n2,8,0,UK\n")
    Path("hour.csv").write_text("user,item,in_stock,land\n,9,1,UK\n")
    Path("pairs.csv").write_text("user,item\n2,7\n")
    data = "day.csv --item-attribute in_stock --filter \"land = 'UK'\""
    assert tfrec_(f"train {data} --model popularity --out m.keras")[0] == 0
    assert "1 by guests" in tfrec_("update m.keras hour.csv")[1]
    lists = tfrec_("recommend m.keras --users 3 --where in_stock=true")[1]
    assert [line.split(",")[1] for line in lists.splitlines()[1:]] == ["7", "9"]
    assert "remembers the filter" in tfrec_("evaluate m.keras pairs.csv")[2]
    assert tfrec_("evaluate m.keras pairs.csv --filter ''")[0] == 0
