"""The generated shop's products, purchases and visits, with planted tastes, repeats and trends."""

import numpy as np
import pandas as pd

# Each type's usual price, and the days until a pack is used up. Durable goods never are.
TYPES = {
    "coffee": (9.0, 14),
    "tea": (5.0, 28),
    "chocolate": (3.0, 7),
    "soap": (4.0, 35),
    "candle": (12.0, 49),
    "dog food": (24.0, 21),
    "mug": (11.0, np.inf),
    "notebook": (8.0, np.inf),
    "lamp": (45.0, np.inf),
    "blanket": (60.0, np.inf),
}
BRANDS = ("Alder", "Birch", "Cedar", "Hazel", "Juniper", "Larch", "Maple", "Rowan")
STYLES = ("Classic", "Deluxe", "Everyday", "Mini", "Nordic", "Organic", "Rustic", "Travel")
DAYS = 180
MAX_VISITS = 24
MAX_BASKET = 4

# What each cause adds to the logit of a choice.
FAVOURITE_TYPE = 2.5
FAVOURITE_BRAND = 2.0
USED_UP = 3.0
STILL_OWNED = -3.0
GROWTH = 4.0  # over the whole log, for a rising product

GUEST_SHARE = 0.08  # of the orders in the sales export
RETURN_SHARE = 0.02  # of its lines
DAYS_TO_RETURN = 3

# The type that a visitor tends to look at next.
GOES_WITH = {
    "coffee": "mug",
    "mug": "tea",
    "tea": "chocolate",
    "chocolate": "coffee",
    "notebook": "lamp",
    "lamp": "candle",
    "candle": "soap",
    "soap": "blanket",
    "blanket": "dog food",
    "dog food": "notebook",
}
NEXT_TYPE = 4.0  # what that adds to the logit of a view
MAX_VIEWS = 8


def generate_products(n_products: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 3])
    types, brands, styles = (rng.choice(list(x), n_products) for x in (TYPES, BRANDS, STYLES))
    price, interval = np.array([TYPES[name] for name in types]).T
    names = pd.Series([" ".join(words) for words in zip(brands, styles, types, strict=True)])
    edition = names.groupby(names).cumcount() + 1
    late = rng.random(n_products) < 0.15
    late[0] = False  # something is on sale from the first day
    return pd.DataFrame(
        {
            "item": np.arange(1, n_products + 1),
            "name": names.where(edition == 1, names + " no. " + edition.astype(str)),
            "type": types,
            "brand": brands,
            "price": (price * rng.lognormal(0, 0.3, n_products)).round(2),
            "in_stock": rng.random(n_products) < 0.9,
            "appeal": rng.normal(0, 0.7, n_products),
            "interval": (interval * rng.uniform(0.7, 1.4, n_products)).round(),
            "trend": rng.choice([-1, 0, 1], n_products, p=[0.15, 0.7, 0.15]),
            "launch_day": np.where(late, rng.integers(DAYS // 2, DAYS, n_products), 0),
        }
    )


def generate_customers(ids: pd.Series, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 4])
    types = [rng.permutation(list(TYPES))[:2].tolist() for _ in ids]
    brands = rng.choice(BRANDS, len(ids))
    return pd.DataFrame({"user": ids, "favourite_types": types, "favourite_brand": brands})


def generate_purchases(
    products: pd.DataFrame, customers: pd.DataFrame, start: int, seed: int
) -> pd.DataFrame:
    """Simulates every customer's first visit, then every second visit, and so on."""
    rng = np.random.default_rng([seed, 5])
    appeal, interval, trend, launch_day, types, brands = (
        products[name].to_numpy()
        for name in ("appeal", "interval", "trend", "launch_day", "type", "brand")
    )
    taste = (
        appeal
        + FAVOURITE_TYPE * np.array([np.isin(types, own) for own in customers["favourite_types"]])
        + FAVOURITE_BRAND * (brands == customers["favourite_brand"].to_numpy()[:, None])
    )
    n_visits = rng.geometric(1 / 8, len(customers)).clip(max=MAX_VISITS)
    days = rng.uniform(0, DAYS, (len(customers), MAX_VISITS))
    days = np.sort(np.where(np.arange(MAX_VISITS) < n_visits[:, None], days, np.inf))
    last_bought = np.full(taste.shape, np.nan)
    lines = []
    for visit in range(n_visits.max()):
        users = np.flatnonzero(n_visits > visit)
        day = days[users, visit, None]
        age = day - last_bought[users]
        logits = taste[users] + GROWTH * trend * (day / DAYS - 0.5) + rng.gumbel(size=age.shape)
        logits += USED_UP * (age >= interval) + STILL_OWNED * (age < interval)
        on_sale = day >= launch_day
        best = np.argsort(np.where(on_sale, -logits, np.inf))[:, :MAX_BASKET]
        sizes = np.minimum(rng.integers(1, MAX_BASKET + 1, len(users)), on_sale.sum(1))
        row, place = np.nonzero(np.arange(best.shape[1]) < sizes[:, None])
        last_bought[users[row], best[row, place]] = day[row, 0]
        line = {
            "user": customers["user"].to_numpy()[users[row]],
            "item": products["item"].to_numpy()[best[row, place]],
            "time": pd.to_datetime(start + (day[row, 0] * 86_400).astype(int), unit="s"),
            "quantity": rng.geometric(0.7, len(row)),
        }
        lines.append(pd.DataFrame(line))
    purchases = pd.concat(lines).sort_values(["time", "user"], kind="stable", ignore_index=True)
    return purchases.assign(basket=purchases.groupby(["time", "user"]).ngroup() + 1)


def generate_sales(purchases: pd.DataFrame, products: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The purchases as a shop would export them: in one table, with guests and returns."""
    rng = np.random.default_rng([seed, 6])
    lines = purchases.merge(products)
    by_guest = rng.random(lines["basket"].max() + 1) < GUEST_SHARE
    sales = pd.DataFrame(
        {
            "order": lines["basket"],
            "time": lines["time"],
            "customer": lines["user"].astype("Int64").mask(by_guest[lines["basket"]]),
            "sku": lines["item"].map("P{:04d}".format),
        }
    ).join(lines[["name", "type", "brand", "price", "in_stock", "quantity"]])
    returns = sales[rng.random(len(sales)) < RETURN_SHARE]
    returns = returns.assign(
        time=returns["time"] + pd.Timedelta(days=DAYS_TO_RETURN), quantity=-returns["quantity"]
    )
    returns = returns[returns["time"] <= sales["time"].max()]
    return pd.concat([sales, returns]).sort_values("time", kind="stable", ignore_index=True)


def generate_views(products: pd.DataFrame, n_visits: int, seed: int) -> pd.DataFrame:
    """Simulates every visit's first page, then every second page, and so on."""
    rng = np.random.default_rng([seed, 7])
    types, brands = products["type"].to_numpy(), products["brand"].to_numpy()
    follows = products["type"].map(GOES_WITH).to_numpy()[:, None] == types
    favourite = rng.choice(BRANDS, (n_visits, 1)) == brands
    taste = products["appeal"].to_numpy() + FAVOURITE_BRAND * favourite
    pages: list[np.ndarray] = []
    for _ in range(min(MAX_VIEWS, len(products))):
        logits = taste + NEXT_TYPE * follows[pages[-1]] if pages else taste
        pages.append(np.argmax(logits + rng.gumbel(size=taste.shape), 1))
        taste[np.arange(n_visits), pages[-1]] = -np.inf  # no page is opened twice
    visit, step = np.nonzero(np.arange(len(pages)) < rng.integers(2, MAX_VIEWS + 1, (n_visits, 1)))
    items = products["item"].to_numpy()[np.array(pages)[step, visit]]
    return pd.DataFrame({"visit": visit + 1, "item": items})
