"""`TimedScorer`: a model's scores with the trend and repeat terms added."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.layers.products import dots
from tfrec.models.time_terms.own_items import OwnItems, find
from tfrec.models.time_terms.terms import TimeTerms
from tfrec.ranking.history import EARLIEST, History
from tfrec.ranking.interface import Encoded, Scoring
from tfrec.ranking.reasons import BASELINE, BOUGHT_BEFORE, SECONDS_PER_DAY, TRENDING
from tfrec.ranking.request import Request
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.tables import Catalogue, Table
from tfrec.ranking.top_k import add_to_cells, take

FADED_INPUTS = ("confidence", "liked")  # of the user tower
LINEAR_IN_SCORE = ("parts", "history_parts", "slopes")  # the entries of a split that scale with it
LOWEST_SCORE = -1e4  # below any real one: what is ruled out must stay so when it is multiplied
USUAL_FROM = 3  # occasions, from which on a user has a usual interval for an item
LAPSED_AFTER = 4  # intervals of at least a day without the item: it is then no longer a habit


class TimedScorer(Scorer):
    """Scores a model that has `time_terms`.

    The trend is one more column of the item table, and the repeat term touches only the user's
    own items. Item counts are as of the last fit, plus the events that came after it, and they
    don't fade with `at`: a model that has heard of no later sales can't tell that there were none.
    """

    def __init__(
        self,
        model: Scoring,
        table: Callable[[np.ndarray], Table] = Table,
        anonymous: bool = False,
    ) -> None:
        self.terms: TimeTerms = model.time_terms  # type: ignore[attr-defined]
        self.layout, self.clock = self.terms.layout(), self.terms.clock()
        self._learned_repeats = self.terms.knows_repeats()
        self.tables: dict[str, Table] = {}
        super().__init__(model, table, anonymous)
        self.own_items = None
        if self._learned_repeats or self.terms.has_count_rule():
            clock = self.clock if self._learned_repeats else None
            half_lives = self.terms.half_lives.numpy()
            self.own_items = OwnItems(self.data, clock, half_lives, anonymous)
        if self.clock is not None:
            self.score_scale = "log"
            self.uses_time |= self._learned_repeats and "prediction" not in model.head.output
            self.newest_time = max(self.newest_time, self.clock.now)  # though it was forgotten
            if self.clock.per_user:  # each user's own newest event is then the later one
                self.newest_time = float(self.data.events.columns["time"].min())
        # With neither a history nor features, a user has no taste to speak of.
        described = len(self.users) and len(self.data.users.fields)
        self._describes_users = bool(described or len(model.context_fields()))

    def reads_times(self) -> bool:
        return self.clock is not None or super().reads_times()

    def make_catalogue(self) -> Catalogue | None:
        if self.clock is None:
            return super().make_catalogue()
        self.tables = {name: Table(values) for name, values in self._time_arrays().items()}
        if not self.model.dot_product:
            return None
        vectors = self.items["vector"]
        return Catalogue(vectors, self.padding_mask, self.anonymous, self.tables["biases"])

    def refresh_tables(self) -> None:
        super().refresh_tables()
        for name, values in self._time_arrays().items() if self.clock else ():
            self.tables[name].assign(values)

    def _time_arrays(self) -> dict[str, np.ndarray]:
        padding = [(0, self.width - len(self.data.items)), (0, 0)]
        tables = {
            name: np.pad(values, padding[: values.ndim], "edge")
            for name, values in self.terms.item_tables(self.terms.item_counts()).items()
        }
        usual = self.usual_scores(self.terms.average_user.numpy(), tables.pop("log_count"))
        tables["biases"] = np.column_stack([tables.pop("trend"), usual])
        return tables if self._learned_repeats else {n: tables[n] for n in ("biases", "popularity")}

    def usual_scores(self, average_user: np.ndarray, log_counts: np.ndarray) -> np.ndarray:
        """The items' scores for the average user, or their popularity without a dot product."""
        if not self.model.dot_product:
            return log_counts
        return self.items["vector"].dot(average_user[None]).numpy()[0]

    # Users

    def faded(self, inputs: dict[str, Any], timed: Any = 1.0) -> dict[str, Any]:
        assert self.clock is not None
        fade = self.terms.fade(inputs["age"] / self.clock.period * timed, inputs["seen"])
        return inputs | {"fade": fade} | {name: inputs[name] * fade for name in FADED_INPUTS}

    def _encode(self, request: Request) -> Encoded:
        inputs = self.user_inputs(request)
        at = tf.zeros_like(request.user, tf.float32) if request.at is None else request.at
        timed = tf.cast(~tf.expand_dims(at < EARLIEST, 1), tf.float32)
        if self.clock is None:
            encoded = self.through_user_tower(inputs)
        else:
            encoded = self.through_user_tower(self.faded(inputs, timed))
            encoded["unfaded"] = {name: inputs[name] for name in FADED_INPUTS}
            encoded["unfaded"]["fade"] = inputs["seen"]
            encoded |= self._scales(inputs, timed)
        if "repeats" in encoded and self._learned_repeats:  # the shared term takes their place
            encoded["repeats"] *= 1 - timed
        if self.own_items is not None:
            encoded["own_items"] = self._own(self.own_items.of(request, self.newest_time), timed)
        return encoded

    def _scales(self, inputs: dict[str, Any], timed: tf.Tensor) -> Encoded:
        """What multiplies the model's score, and what multiplies the table "biases"."""
        real = inputs["seen"]
        scales = self.terms.scale(real)
        known = timed if self._describes_users else timed * tf.reduce_max(real, 1, keepdims=True)
        return {
            "taste_scale": known * scales["personal"] + (1 - timed) * self.terms.timeless_scale,
            "bias_scales": tf.concat([timed, known * (scales["usual"] - scales["personal"])], 1),
        }

    def _own(self, pairs: History, timed: tf.Tensor) -> History:
        """The repeat term of each own item is "offset" plus "slope" times its score without."""
        slope, start = tf.unstack(self.terms.count_rule)
        confidence = tf.math.log(1 + pairs["weight"]) / np.log(2.0)
        real = tf.cast(pairs["item"] > 0, tf.float32)
        own = {"item": pairs["item"], "offset": real * slope * tf.nn.relu(confidence - start)}
        if not self._learned_repeats:
            return own | {"slope": tf.zeros_like(real), "interval": tf.zeros_like(real)}
        assert self.clock is not None
        of_items = {name: self.tables[name].rows(pairs["item"]) for name in ("item", "interval")}
        learned = self.terms.repeat(pairs | of_items)
        regular = tf.cast(pairs["count"] >= USUAL_FROM, tf.float32) * bool(self.data.columns.dated)
        interval = pairs["duration"] / tf.maximum(pairs["count"] - 1, 1.0) * self.clock.period
        lapse = LAPSED_AFTER * tf.maximum(interval, SECONDS_PER_DAY) / self.clock.period
        regular *= tf.cast(pairs["age"] <= lapse, tf.float32)
        return own | {
            "offset": timed * learned + (1 - timed) * own["offset"],
            "slope": timed * real * self.terms.repeat.score_weight,
            "interval": timed * regular * interval,
        }

    # Scores

    def query(self, encoded: Encoded) -> tf.Tensor:
        if self.clock is None:
            return encoded["vector"]
        return tf.concat([encoded["taste_scale"] * encoded["vector"], encoded["bias_scales"]], 1)

    def adjusted_items(self, encoded: Encoded) -> list[tf.Tensor]:
        own = [encoded["own_items"]["item"]] if "own_items" in encoded else []
        return super().adjusted_items(encoded) + own

    @property
    def adjusts_items(self) -> bool:
        return super().adjusts_items or self.own_items is not None

    def score_catalogue(self, encoded: Encoded) -> tf.Tensor:
        if self.clock is None or self.catalogue is None:
            scores = super().score_catalogue(encoded)
        else:
            scores = self.catalogue.scores(encoded["query"])
            scores = self.with_repeats(scores, encoded, encoded.get("taste_scale", 1.0))
        if "own_items" not in encoded or self.catalogue is None:  # `score` has added them
            return scores
        own = encoded["own_items"]
        repeats = own["offset"] + own["slope"] * tf.maximum(take(scores, own["item"]), LOWEST_SCORE)
        return add_to_cells(scores, own["item"], repeats, in_place=not self.anonymous)

    def _score(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        scores = self.taste(encoded, candidates)
        if self.clock is not None:
            biases = dots(encoded["bias_scales"], self.tables["biases"].rows(candidates))
            scores = encoded["taste_scale"] * scores + biases
        own = self._own_among(encoded, candidates)
        return scores + own["offset"] + own["slope"] * scores

    def taste(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        """The model's own scores."""
        return super()._score(encoded, candidates)

    def _own_among(self, encoded: Encoded, candidates: tf.Tensor) -> dict[str, Any]:
        names = ("offset", "slope", "interval")
        if self.own_items is None:
            return dict.fromkeys(names, 0.0)
        own = encoded["own_items"]
        place, found = find(own["item"], candidates, can_search=not self.anonymous)
        return {name: tf.where(found, take(own[name], place), 0.0) for name in names}

    def predict(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        """A rating is predicted from the whole history, as it was trained."""
        if "prediction" in self.model.head.output and self.clock is not None:
            encoded = self.through_user_tower(encoded["inputs"] | encoded["unfaded"])
        return super().predict(encoded, candidates)

    # Explanations

    def part_names(self) -> list[str]:
        return [*super().part_names(), TRENDING, BOUGHT_BEFORE]

    def split(self, encoded: Encoded, item: tf.Tensor) -> dict[str, tf.Tensor]:
        """The last part is the repeat term's offset, and its slope scales the other parts."""
        split, column = super().split(encoded, item), tf.expand_dims(item, 1)
        own, zeros = self._own_among(encoded, column), tf.zeros_like(column, tf.float32)
        trending = zeros
        if self.clock is not None:
            kept = 1 + own["slope"]
            scale, bias_scales = kept * encoded["taste_scale"], kept * encoded["bias_scales"]
            for name in sorted(split.keys() & LINEAR_IN_SCORE):
                split[name] *= tf.reshape(scale, [-1] + [1] * (len(split[name].shape) - 1))
            trending, lasting = tf.split(bias_scales * self.tables["biases"].rows(item), 2, 1)
            popularity = bias_scales[:, :1] * self.tables["popularity"].rows(column)
            if BASELINE in (names := super().part_names()):
                split["parts"] += (lasting + popularity) * tf.one_hot(
                    names.index(BASELINE), len(names)
                )
                trending -= popularity
            else:
                trending += lasting
        parts = tf.concat([split["parts"], trending, own["offset"] + zeros], 1)
        return split | {"parts": parts, "repeat_interval": tf.squeeze(own["interval"] + zeros, 1)}

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        parts, added = np.split(split["parts"], [-2])
        frame = super().describe_parts(split | {"parts": parts}, item)
        rows = pd.DataFrame({"part": [TRENDING, BOUGHT_BEFORE], "contribution": added})
        rows = rows.assign(value=None, **dict.fromkeys(frame.select_dtypes("str").columns[1:], ""))
        return pd.concat([frame, rows], ignore_index=True).astype(frame.dtypes)
