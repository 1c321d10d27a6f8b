import functools
import hashlib
import http.server
import tarfile
import threading
import zipfile
from dataclasses import replace

import pandas as pd
import pytest

from tfrec import datasets
from tfrec.datasets.purchases import GOES_WITH
from tfrec.datasets.shop import START
from tfrec.datasets.sources import SOURCES

FILES = {
    "ratings.csv": "userId,movieId,rating,timestamp\n1,1,4.0,10\n2,1,2.0,11\n",
    "movies.csv": "movieId,title,genres\n1,A Film (1999),Drama|War\n",
    "tags.csv": "userId,movieId,tag,timestamp\n1,1,slow,12\n",
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a folder on loopback, and gives a function that points a source at a file in it."""
    site = tmp_path / "site"
    site.mkdir()
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.delenv("TFREC_DATA", raising=False)
    monkeypatch.setenv("TFREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point(name, file, checksum=None):
        monkeypatch.setitem(
            SOURCES,
            name,
            replace(
                SOURCES[name],
                url=f"http://127.0.0.1:{server.server_port}/{file}",
                checksum=checksum,
            ),
        )
        return site / file

    yield point
    server.shutdown()


def test_a_zip_is_downloaded_once_and_a_failure_leaves_nothing(publish, tmp_path):
    archive = publish("ml-latest-small", "ml.zip")
    archive.write_text("not an archive")
    with pytest.raises(OSError, match=r"Could not download.*TFREC_DATA"):
        datasets.movielens_small()
    assert not list((tmp_path / "cache").iterdir())
    with zipfile.ZipFile(archive, "w") as file:
        for name, text in FILES.items():
            file.writestr(f"ml-latest-small/{name}", text)
    assert datasets.movielens_small().items["year"].tolist() == [1999]
    archive.unlink()
    assert len(datasets.movielens_small()) == 2


def test_kuairand_reads_every_standard_log_of_a_checked_archive(publish, tmp_path):
    header = "user_id,video_id,time_ms,is_click,is_like,is_hate,tab\n"
    folder = tmp_path / "KuaiRand-Pure" / "data"
    folder.mkdir(parents=True)
    for name, rows in (
        ("standard_4_08_to_4_21", "1,1,5,1,0,0,1\n" * 2),
        ("standard_4_22_to_5_08", "1,1,6,0,0,0,1\n"),
        ("random", "1,1,7,0,0,0,1\n"),
    ):
        (folder / f"log_{name}_pure.csv").write_text(header + rows)
    (folder / "video_features_basic_pure.csv").write_text('video_id,tag\n1,"3,4"\n')
    (folder / "user_features_pure.csv").write_text("user_id\n1\n")
    with tarfile.open(
        archive := publish("kuairand-pure", "k.tar.gz", "md5:" + "0" * 32), "w:gz"
    ) as file:
        file.add(folder.parent, "KuaiRand-Pure")
    with pytest.raises(OSError, match="MD5"):
        datasets.kuairand()
    publish("kuairand-pure", "k.tar.gz", "md5:" + hashlib.md5(archive.read_bytes()).hexdigest())
    assert datasets.kuairand().interactions["time_ms"].tolist() == [5, 6]


def test_loose_files_are_downloaded(publish):
    site = publish("citeulike-t", "")
    for name, text in (
        ("users.dat", "2 0 1\n"),
        ("mult.dat", "1 1:3\n0\n"),
        ("vocabulary.dat", "ant\nbee\n"),
    ):
        (site / name).write_text(text)
    assert datasets.citeulike_t().items["text"].tolist() == [{"bee": 3}, {}]


def test_online_retail_is_read_from_its_workbook(publish, tmp_path):
    lines = pd.DataFrame(
        [
            (10002, "GLOBE", 2, 12.0),
            (10002, "GLOBE", 1, 12.0),
            (10002, "ATLAS", 1, 13.0),
            ("85123A", "LANTERN", 1, 12.0),
            ("85123A", "LANTERN", -1, 13.0),
            ("85123A", "LANTERN", 1, None),
            ("POST", "POSTAGE", 1, 12.0),
        ],
        columns=["StockCode", "Description", "Quantity", "CustomerID"],
    ).assign(InvoiceDate=pd.Timestamp("2011-03-04 10:30"))
    lines.to_excel(tmp_path / "lines.xlsx", index=False)
    with zipfile.ZipFile(publish("online-retail", "retail.zip"), "w") as file:
        file.write(tmp_path / "lines.xlsx", "Online Retail.xlsx")
    data = datasets.online_retail()
    pairs = data.interactions[["CustomerID", "StockCode"]].to_numpy().tolist()
    assert pairs == [[12, "10002"], [13, "10002"], [12, "85123A"]]
    assert data.items.to_numpy().tolist() == [["10002", "GLOBE"], ["85123A", "LANTERN"]]


def test_movielens_1m_drops_rare_films_and_orders_ties(publish):
    ratings = [f"{user}::{film}::4::978300000" for user in range(1, 6) for film in (2, 1)]
    with zipfile.ZipFile(publish("ml-1m", "ml.zip"), "w") as file:
        file.writestr("ml-1m/ratings.dat", "\n".join([*ratings, "1::3::5::978300001"]))
        file.writestr(
            "ml-1m/movies.dat", "1::Été: Un::Drama\n2::B::War\n3::C::War".encode("latin-1")
        )
    data = datasets.movielens_1m()
    assert data.items["title"].tolist() == ["Été: Un", "B"]
    assert data.interactions["item"].tolist() == [2, 1] * 5
    assert (data.parsed["time"][::2] < data.parsed["time"][1::2]).all()


def test_tfrec_data_without_the_folder_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("TFREC_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="ml-100k"):
        datasets.movielens_100k()


@pytest.mark.parametrize(
    ("load", "folders", "n_events", "n_items"),
    [
        (
            lambda: datasets.movielens_100k(1, credits=True, graph=True, users=True)[0],
            ["ml-100k", "ml-100k-kg"],
            80_000,
            1_682,
        ),
        (datasets.movielens_feedback, ["ml-latest-small"], 100_836, 9_742),
        (datasets.movielens_1m, ["ml-1m"], 999_611, 3_416),
        (datasets.citeulike_t, ["citeulike-t"], 134_860, 25_975),
        (datasets.kuairand, ["kuairand-pure"], None, 7_583),
        (datasets.lastfm, ["hetrec2011-lastfm-2k", "lastfm-kg"], 21_173, 3_846),
    ],
)
def test_real_data_has_its_published_size(real_data, load, folders, n_events, n_items):
    real_data(*folders)
    data = load()
    assert len(data.items) == n_items
    assert n_events in (None, len(data))


def test_the_shop_has_its_planted_causes():
    shop = datasets.shop(200, 150)
    ratings, log = shop.ratings, shop.log()
    wanted = shop.matches[ratings["user"] - 1, ratings["item"] - 1]
    assert wanted.mean() > 2 * shop.matches.mean()
    assert ratings["rating"][wanted].mean() > ratings["rating"][~wanted].mean() + 1
    wanted = shop.matches[log["user"] - 1, log["item"] - 1]
    assert log["click"][wanted].mean() > 3 * log["click"][~wanted].mean()
    assert ratings.equals(datasets.shop(200, 150).ratings)


def test_purchases_have_their_planted_causes():
    shop = datasets.shop()
    lines = shop.purchases.merge(shop.products).merge(shop.customers)
    day = (lines["time"] - pd.Timestamp(START, unit="s")) / pd.Timedelta(days=1)
    assert (lines["brand"] == lines["favourite_brand"]).mean() > 2 / shop.products[
        "brand"
    ].nunique()
    assert (day >= lines["launch_day"]).all() and lines["launch_day"].max() > 150
    old = lines["launch_day"] == 0
    falling, steady, rising = day[old].groupby(lines["trend"]).mean()
    assert falling + 15 < steady < rising - 15
    gaps = day.groupby([lines["user"], lines["item"]]).diff().dropna()
    assert len(gaps) > 0.1 * len(lines) and (gaps >= lines["interval"][gaps.index]).mean() > 0.9
    assert (lines.groupby("basket")[["user", "time"]].nunique() == 1).all(axis=None)
    assert shop.products["name"].is_unique


def test_the_sales_export_is_the_purchases_with_guests_and_returns():
    shop = datasets.shop(200, 150)
    sold, returned = shop.sales.query("quantity > 0"), shop.sales.query("quantity < 0")
    assert sold["quantity"].tolist() == shop.purchases["quantity"].tolist()
    assert sold["name"].tolist() == shop.purchases.merge(shop.products)["name"].tolist()
    guests = sold["customer"].isna().groupby(sold["order"])
    assert guests.any().equals(guests.all()) and 0.04 < guests.all().mean() < 0.12
    pairs = returned.merge(sold, on=["order", "sku"], suffixes=("", "_sold"))
    assert len(pairs) == len(returned) > 20 and (pairs["time"] > pairs["time_sold"]).all()


def test_visits_move_on_to_a_type_that_goes_with_the_last():
    shop = datasets.shop(200, 150)
    views = shop.views.merge(shop.products)
    before = views.groupby("visit")["type"].shift().dropna()
    assert (before.map(GOES_WITH) == views["type"][before.index]).mean() > 0.7
    assert not shop.views.duplicated().any() and views.groupby("visit").size().min() == 2
