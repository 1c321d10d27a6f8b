"""Where public data sets come from, and the folders that they are kept in."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pooch


@dataclass(frozen=True)
class Source:
    """An archive, and the files in it that a loader reads."""

    url: str
    files: tuple[str, ...]
    checksum: str | None = None


_GROUPLENS = "https://files.grouplens.org/datasets"
_FOLDS = tuple(f"u{fold}.{part}" for fold in range(1, 6) for part in ("base", "test"))
_RECBOLE = (
    "https://raw.githubusercontent.com/RUCAIBox/RecBole/v1.2.1/recbole/dataset_example/ml-100k/"
)

SOURCES = {
    "ml-100k": Source(
        f"{_GROUPLENS}/movielens/ml-100k.zip", ("u.data", "u.item", "u.user", "u.genre", *_FOLDS)
    ),
    "ml-100k-kg": Source(_RECBOLE, ("ml-100k.kg", "ml-100k.link")),
    "ml-1m": Source(f"{_GROUPLENS}/movielens/ml-1m.zip", ("ratings.dat", "movies.dat")),
    "online-retail": Source(
        "https://archive.ics.uci.edu/static/public/352/online+retail.zip", ("Online Retail.xlsx",)
    ),
    "ml-latest-small": Source(
        f"{_GROUPLENS}/movielens/ml-latest-small.zip", ("ratings.csv", "movies.csv", "tags.csv")
    ),
    "citeulike-t": Source(
        "https://raw.githubusercontent.com/js05212/citeulike-t/master/",
        ("users.dat", "mult.dat", "vocabulary.dat"),
    ),
    "hetrec2011-lastfm-2k": Source(
        f"{_GROUPLENS}/hetrec2011/hetrec2011-lastfm-2k.zip",
        ("user_artists.dat", "artists.dat", "tags.dat", "user_taggedartists.dat"),
    ),
    "lastfm-kg": Source(
        "https://raw.githubusercontent.com/hwwang55/KGCN/master/data/music/",
        ("kg.txt", "item_index2entity_id.txt"),
    ),
    "kuairand-pure": Source(
        "https://zenodo.org/records/10439422/files/KuaiRand-Pure.tar.gz",
        ("log_standard_*.csv", "video_features_basic_pure.csv"),
        "md5:0820331067a3784d9691136f772b35a7",
    ),
}


def folder(name: str) -> Path:
    """The data set's folder: under `TFREC_DATA` if that is set, else downloaded into a cache."""
    if root := os.environ.get("TFREC_DATA"):
        path = Path(root) / name
        if not path.is_dir():
            raise FileNotFoundError(f"TFREC_DATA is set, but there is no folder {path}.")
        return path
    path = Path(os.environ.get("TFREC_CACHE") or pooch.os_cache("tfrec")) / name
    if not path.is_dir():
        _download(SOURCES[name], path)
    return path


def _download(source: Source, target: Path) -> None:
    """The folder appears only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
        fetched, ready = Path(scratch, "fetched"), Path(scratch, "ready")
        # Zenodo refuses the default user agent of `requests`.
        downloader = pooch.HTTPDownloader(headers={"User-Agent": "tfrec"})
        try:
            if source.url.endswith("/"):
                for name in source.files:
                    pooch.retrieve(source.url + name, None, name, fetched, downloader=downloader)
            else:
                unpack = pooch.Unzip() if source.url.endswith(".zip") else pooch.Untar()
                pooch.retrieve(
                    source.url,
                    source.checksum,
                    path=fetched,
                    processor=unpack,
                    downloader=downloader,
                )
        except Exception as error:
            raise OSError(
                f"Could not download {source.url}: {error}. Fetch it yourself, put its files in a "
                f"folder named {target.name}, and set TFREC_DATA to that folder's parent."
            ) from error
        ready.mkdir()
        for pattern in source.files:
            if not (found := list(fetched.rglob(pattern))):
                raise OSError(f"The download from {source.url} has no {pattern}.")
            for file in found:
                shutil.move(file, ready)
        if not target.is_dir():
            ready.rename(target)
