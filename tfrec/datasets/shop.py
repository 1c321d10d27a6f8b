"""A generated shop whose causes are known, for demos and tests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from tfrec.data.dataset import Dataset
from tfrec.data.features import Category, Number, Text
from tfrec.datasets.purchases import (
    generate_customers,
    generate_products,
    generate_purchases,
    generate_sales,
    generate_views,
)

GENRES = {
    "comedy": "joke prank wedding mishap roommate farce banter holiday disguise blunder",
    "crime": "heist detective alibi witness gang ransom verdict informer vault fugitive",
    "fantasy": "dragon spell kingdom quest wizard prophecy sword curse elf castle",
    "horror": "ghost cellar ritual scream haunted nightmare grave fog possession attic",
    "romance": "letter kiss courtship longing reunion promise dance summer heart vow",
    "science fiction": "robot orbit colony alien starship clone signal planet android portal",
    "war": "trench siege regiment convoy medal retreat bunker sniper truce front",
    "western": "ranch sheriff outlaw canyon saloon cattle duel frontier gold stagecoach",
}
FILLER = "a the of and in story film about young old finds must when after new life night city"
CAUSES = ("director", "genre", "actor")
VISITS_PER_USER = 5
START = 1_700_000_000  # the shop opens at this epoch second; its film logs run for 90 days


@dataclass(frozen=True)
class Shop:
    """The shop's tables. The methods give them as `Dataset`s.

    It has two catalogues: films (`items`), which users rate and click, and household goods
    (`products`), which they buy.

    Attributes:
        items: `item`, `title`, `genre`, `director`, `actor`, `year`, `plot`, `tags`, and the
            hidden `appeal`.
        users: `user`, `tags`, and the hidden causes: the field that the user `chooses_by`, and
            their `favourites` in it.
        seed: Seeds the events.
    """

    items: pd.DataFrame
    users: pd.DataFrame
    seed: int

    @cached_property
    def matches(self) -> np.ndarray:
        """Whether each item has one of each user's favourites."""
        columns = {cause: self.items[cause].to_numpy() for cause in CAUSES}
        chosen = zip(self.users["chooses_by"], self.users["favourites"], strict=True)
        return np.array([np.isin(columns[cause], favourites) for cause, favourites in chosen])

    @cached_property
    def ratings(self) -> pd.DataFrame:
        """`user`, `item`, `rating` and `time`. Favourites are picked more, and rated higher."""
        rng = np.random.default_rng([self.seed, 1])
        appeal = self.items["appeal"].to_numpy()
        # About two in three choices are favourites, however many of those there are.
        boost = np.log(3 / np.maximum(self.matches.mean(1, keepdims=True), 1e-3))
        order = np.argsort(
            -(self.matches * boost + appeal + rng.gumbel(size=self.matches.shape)), 1
        )
        counts = rng.integers(12, 36, len(order)).clip(max=max(1, len(appeal) // 2))
        users, place = np.nonzero(np.arange(len(appeal)) < counts[:, None])
        items = order[users, place]
        stars = 2.6 + 1.4 * self.matches[users, items] + 0.4 * appeal[items]
        stars += rng.normal(0, 0.3, len(order))[users] + rng.normal(0, 0.5, len(users))
        return self._events(users, items, rng, rating=stars.round().clip(1, 5))

    @cached_property
    def products(self) -> pd.DataFrame:
        """`item`, `name`, `type`, `brand`, `price` and `in_stock` (today), and the hidden causes.

        Those are `appeal`, the `interval` in days after which the product is bought again, its
        `trend` (1 for rising, -1 for falling) and its `launch_day`.
        """
        return generate_products(len(self.items), self.seed)

    @cached_property
    def customers(self) -> pd.DataFrame:
        """`user`, and the hidden `favourite_types` and `favourite_brand` of their purchases."""
        return generate_customers(self.users["user"], self.seed)

    @cached_property
    def purchases(self) -> pd.DataFrame:
        """180 days of order lines: `user`, `item`, `time`, `quantity` and `basket`."""
        return generate_purchases(self.products, self.customers, START, self.seed)

    @cached_property
    def sales(self) -> pd.DataFrame:
        """The purchases as a raw export, in which every line repeats its product's details.

        The columns are `order`, `time`, `customer`, `sku`, `name`, `type`, `brand`, `price`,
        `in_stock` and `quantity`. Guests have no `customer`, and returns have a negative quantity.
        """
        return generate_sales(self.purchases, self.products, self.seed)

    @cached_property
    def views(self) -> pd.DataFrame:
        """Anonymous visits to product pages, as rows of `visit` and `item` in their order.

        A visitor keeps to one brand, and often moves on to a type that goes with the last one.
        """
        return generate_views(self.products, VISITS_PER_USER * len(self.users), self.seed)

    def log(self, length: int = 60, accidents: float = 0.05, detours: float = 0.0) -> pd.DataFrame:
        """An impression log: `user`, `item`, `time`, `device`, `click`, `like` and `dislike`.

        Args:
            length: Impressions for each user.
            accidents: The probability of a click on an item that the user does not want. These
                fall mostly on one genre for each user, and are often followed by a dislike.
            detours: The share of each user's time, just before the last fifth, in which they are
                shown none of their favourites. Only a long memory then knows what they want.
        """
        rng, n_items = np.random.default_rng([self.seed, 2]), len(self.items)
        users = np.repeat(np.arange(len(self.users)), length)
        moment = rng.random(len(users))
        n_matches = self.matches.sum(1)[users]
        wanted = (
            (rng.random(len(users)) < 0.3)
            & ~((moment > 0.8 - detours) & (moment < 0.8))
            & (n_matches > 0)
        )
        place = np.where(
            wanted, rng.random(len(users)) * n_matches, rng.uniform(n_matches, n_items)
        )
        items = np.argsort(~self.matches, 1, kind="stable")[
            users, place.astype(int).clip(max=n_items - 1)
        ]
        on_phone = rng.random(len(users)) < 0.5
        logit = -2.6 + 3.4 * wanted + 0.6 * self.items["appeal"].to_numpy()[items] + 0.6 * on_phone
        meant = rng.random(len(users)) < special.expit(logit)
        bait = (
            rng.choice(list(GENRES), len(self.users))[users]
            == self.items["genre"].to_numpy()[items]
        )
        slip = ~meant & ~wanted & (rng.random(len(users)) < accidents * np.where(bait, 4.5, 0.5))
        return self._events(
            users,
            items,
            rng,
            moment,
            device=np.where(on_phone, "phone", "desktop"),
            click=(meant | slip).astype(int),
            like=(meant & wanted & (rng.random(len(users)) < 0.3)).astype(int),
            dislike=(slip & (rng.random(len(users)) < 0.5)).astype(int),
        )

    def _events(
        self,
        users: np.ndarray,
        items: np.ndarray,
        rng: np.random.Generator,
        moment: np.ndarray | None = None,
        **columns: np.ndarray,
    ) -> pd.DataFrame:
        time = START + (
            90 * 86_400 * (rng.random(len(users)) if moment is None else moment)
        ).astype(int)
        ids = {
            "user": self.users["user"].to_numpy()[users],
            "item": self.items["item"].to_numpy()[items],
        }
        return pd.DataFrame(ids | {"time": time} | columns).sort_values(
            "time", kind="stable", ignore_index=True
        )

    def rating_data(self) -> Dataset:
        """The ratings, with genre, director, actor and year."""
        features = dict.fromkeys(("genre", "director", "actor"), Category()) | {"year": Number()}
        return Dataset(
            self.ratings, rating="rating", time="time", items=self.items, item_features=features
        )

    def purchase_data(self) -> Dataset:
        """The purchases, with each product's name, type, brand, price and stock."""
        return Dataset(
            self.purchases,
            time="time",
            items=self.products,
            item_features={"type": Category(), "brand": Category(), "price": Number()},
            item_name="name",
            item_attributes=["type", "brand", "price", "in_stock"],
        )

    def text_data(self) -> Dataset:
        """What users picked, with each item's plot."""
        return Dataset(self.ratings, time="time", items=self.items, item_features={"plot": Text()})

    def click_data(
        self, length: int = 60, accidents: float = 0.05, detours: float = 0.0
    ) -> Dataset:
        """The impression log (see `log`), with genre, director and actor, and the device."""
        return Dataset(
            self.log(length, accidents, detours),
            time="time",
            click="click",
            like="like",
            dislike="dislike",
            items=self.items,
            item_features=dict.fromkeys(CAUSES, Category()),
            context={"device": Category()},
        )

    def graph_data(self) -> Dataset:
        """What users picked, with a graph of directors and actors, and tags of items and users."""
        graph = self.items.melt("item", ["director", "actor"], "relation", "tail").rename(
            columns={"item": "head"}
        )
        tags = {"tags": Category()}
        return Dataset(
            self.ratings,
            time="time",
            items=self.items,
            item_features={"genre": Category()} | tags,
            users=self.users,
            user_features=tags,
            graph=graph,
        )


def shop(n_users: int = 600, n_items: int = 500, seed: int = 0) -> Shop:
    """Generates the shop. Each user chooses by director, by genre or by actor, and by appeal."""
    rng = np.random.default_rng(seed)
    n_people = max(2, n_items // 12)
    items = pd.DataFrame({"item": np.arange(1, n_items + 1), "appeal": rng.normal(0, 0.7, n_items)})
    items["title"] = "Film " + items["item"].astype(str)
    items["genre"] = rng.choice(list(GENRES), n_items)
    items["director"] = [f"director{n}" for n in rng.integers(1, n_people + 1, n_items)]
    items["actor"] = [f"actor{n}" for n in rng.integers(1, n_people + 1, n_items)]
    items["year"] = rng.integers(1960, 2025, n_items)
    words = [rng.choice(GENRES[genre].split(), 6).tolist() for genre in items["genre"]]
    items["tags"] = [sorted(set(own[:3])) for own in words]
    items["plot"] = [
        " ".join(rng.permutation([*own, *rng.choice(FILLER.split(), 6)]))
        + f", by {director}, with {actor}"
        for own, director, actor in zip(words, items["director"], items["actor"], strict=True)
    ]
    users = pd.DataFrame(
        {"user": np.arange(1, n_users + 1), "chooses_by": rng.choice(CAUSES, n_users)}
    )
    values = {cause: items[cause].unique().tolist() for cause in CAUSES}
    users["favourites"] = [
        rng.permutation(values[cause])[: 1 if cause == "genre" else 3].tolist()
        for cause in users["chooses_by"]
    ]
    users["tags"] = [
        rng.choice(GENRES[own[0]].split(), 2).tolist() if own[0] in GENRES else []
        for own in users["favourites"]
    ]
    return Shop(items, users, seed)
