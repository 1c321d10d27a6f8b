import io
import subprocess
import sys

import pandas as pd
import pytest

import tfrec
from tests.support import ROOT, SHOP, assert_same_lists, run_python


def test_from_a_file_to_lists_an_update_and_exports(tfrec_, tmp_path):
    features = (
        "--item-feature tags:category:| --item-feature year:number --item-feature picture:vector"
    )
    assert (
        tfrec_(
            f"train ratings.csv --rating rating --time time --items items.csv {features} "
            "--epochs 2 --set dim=4 --out m.keras"
        )[0]
        == 0
    )
    model = tfrec.load("m.keras")
    assert (
        model.schema.items.kinds == ["Category", "Number", "Vector"] and model.arguments["dim"] == 4
    )
    lists = pd.read_csv(
        io.StringIO(tfrec_("recommend m.keras --users 1 2 -k 3 --explain --history later.csv")[1])
    )
    assert_same_lists(
        lists.drop(columns="reason"),
        model.recommend([1, 2], 3, history=SHOP.ratings.iloc[2000:2400]),
    )
    assert (
        tfrec_("evaluate m.keras later.csv --metrics rmse")[1]
        == f"rmse\t{tfrec.evaluate(model, SHOP.ratings.iloc[2000:2400], 'rmse')['rmse']:.4f}\n"
    )

    assert tfrec_("update m.keras later.csv --items items.csv --forget 1 --epochs 1")[0] == 0
    assert len(tfrec.load("m.keras").data.events) == (SHOP.ratings["user"][:2400] != 1).sum()
    assert tfrec_("update m.keras --items items.csv")[0] == 0
    assert tfrec_("export m.keras serving")[1].strip() == "serving/1"
    status, _, report = tfrec_("export m.keras m.tflite --quantize --recall 0.9")
    assert status == 0 and "of the exact top 10" in report
    assert "approximation" in (tmp_path / "m.tflite.json").read_text()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("CDL", "ratings.csv --items items.csv --item-feature plot:text"),
        ("DUMN", "log.parquet --time time --click click --like like --context device"),
        (
            "KTGAN",
            "ratings.csv --items items.csv --item-feature tags:category:| --tags tags "
            "--graph graph.tsv",
        ),
    ],
)
def test_each_model_trains(tfrec_, name, arguments):
    assert tfrec_(f"train {arguments} --model {name.lower()} --epochs 1 --out m.keras")[::2] == (
        0,
        "",
    )
    assert type(tfrec.load("m.keras")).__name__ == name
    assert tfrec_("recommend m.keras -k 2 --out lists.csv")[0] == 0
    assert pd.read_csv("lists.csv").groupby("user").size().eq(2).all()


def test_ids_stay_as_written_and_text_stays_text(tfrec_, tmp_path):
    (tmp_path / "odd.csv").write_text("user,item\n007,=1+1\n7,NA\nNA,NA\n")
    tfrec_("train odd.csv --model popularity --out m.keras")
    assert [
        line.split(",")[:2] for line in tfrec_("recommend m.keras --users 007 7")[1].split()[1:]
    ] == [["007", "NA"], ["7", "'=1+1"]]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train absent.csv --out m.keras", "absent.csv"),
        ("train ratings.csv --user who --out m.keras", "ratings.csv: there is no column 'who'"),
        (
            "train items.csv --user title --rating genre --out m.keras",
            "items.csv: Column 'genre' must hold finite numbers",
        ),
        (
            "train ratings.csv --items items.csv --item-feature size --out m.keras",
            "items.csv: there is no column 'size'",
        ),
        (
            "train ratings.csv --items items.csv --item-feature plot:prose --out m.keras",
            "'plot:prose'",
        ),
        ("train ratings.csv --items items.csv --out m.keras", "--item-feature"),
        ("train ratings.csv --set size=3 --out m.keras", "no argument 'size'"),
        ("train ratings.csv --model dumn --out m.keras", "impression log"),
        ("train ratings.csv --epochs 0 --out m.keras", "epochs"),
        ("train ratings.csv --out m.h5", "m.h5"),
        ("train ratings.csv --out ratings.csv/m.keras", "can't write"),
        ("recommend ratings.csv --out lists.csv", "ratings.csv is not a whole .keras file"),
        ("train ratings.csv --model best --out m.keras", "There are: "),
        ("train ratings.csv --model auto --epochs 2 --out m.keras", "--epochs has no effect"),
        ("train ratings.csv --min-rating 3 --out m.keras", "--min-rating needs"),
        ("train ratings.csv --names a,b --out m.keras", "--names has 2"),
        ("train ratings.csv --filter 'size > 3' --out m.keras", "--filter must be"),
        ("train ratings.csv --out gs://bucket/m.keras", "is a URL"),
        ("update absent.keras ratings.csv", "absent.keras"),
        ("export absent.keras serving", "absent.keras"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(tfrec_, tmp_path, line, named):
    before = set(tmp_path.iterdir())
    status, output, errors = tfrec_(line)
    assert (status, output, errors.count("\n")) == (1, "", 1) and named in errors
    assert set(tmp_path.iterdir()) == before


def test_another_backend_is_one_line(tfrec_, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    status, _, errors = tfrec_("train ratings.csv --out m.keras")
    assert (status, errors.count("\n")) == (1, 1) and "KERAS_BACKEND is 'jax'" in errors


def test_help_needs_no_tensorflow():
    code = "import sys, tfrec_launcher\ntry: tfrec_launcher.main(['train', '--help'])\n"
    code += "finally: print('tensorflow' in sys.modules)"
    assert run_python(code).endswith("False\n")


def test_the_demo_is_quiet_and_beats_popularity(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tfrec_launcher", "demo", "--out", str(tmp_path)],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    rows = {
        line.split()[0]: line.split()[1:]
        for line in done.stdout.splitlines()
        if line.startswith(("AFM", "Popularity"))
    }
    assert float(rows["AFM"][2]) > 3 * float(rows["Popularity"][2])
    assert "your taste in genre" in done.stdout and (tmp_path / "1" / "saved_model.pb").exists()


def test_movielens_from_file_to_export(tfrec_, real_data):
    folder = real_data("ml-latest-small") / "ml-latest-small"
    tables = f"--items {folder}/movies.csv --item-feature genres:category:|"
    assert (
        tfrec_(
            f"train {folder}/ratings.csv --user userId --item movieId --rating rating "
            f"{tables} --epochs 5 --out m.keras"
        )[0]
        == 0
    )
    assert tfrec_("recommend m.keras --users 1")[1].startswith("userId,movieId,score,rank")
    assert tfrec_("export m.keras serving")[0] == 0
