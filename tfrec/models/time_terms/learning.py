"""What `fit` does for the time terms, before and after it trains the model itself.

Embeddings remember the events that they were trained on. Weighed on those, they would seem to
foresee every trend and repeat. So the model first has a short rehearsal without the last period,
the terms are fitted on that period, and the rehearsal is undone.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfrec.data.encoded import EncodedData
from tfrec.data.mapped import is_mapped, release, stored
from tfrec.data.timeline import Clock, Timeline, has_own_positions
from tfrec.models.time_terms.held_out import Moments, event_times, held_out_moments, sample_requests
from tfrec.models.time_terms.scorer import TimedScorer
from tfrec.models.time_terms.terms import TimeTerms
from tfrec.models.time_terms.trends import fit_trend
from tfrec.models.time_terms.weighing import Weighing
from tfrec.tensors import overwrite

if TYPE_CHECKING:
    from tfrec.models.base import Recommender

CUTS = np.array([1, 0.4])  # periods ago. The later one teaches what comes soonest.
SMALL_SAMPLE = 1 / 8  # of the usual one: enough for a mean, or to compare fades on the same users
SPREAD_ITEMS = 500  # on which the spread of users' scores is measured
FEWEST_USERS = 200  # in the average user, however long ago they came
FEWEST_EVENTS = 50  # in the last period, to learn anything from
# In log-odds for each doubling of a count. It is large, since which of their own items a user
# takes again depends far more on their habits than on their taste.
COUNT_SLOPE = 3.0


@contextmanager
def learning_time_terms(
    model: "Recommender", terms: TimeTerms, rehearse: Callable[[], object] | None
) -> Iterator[None]:
    """Surrounds the training. `rehearse` trains the model briefly on the data that it holds."""
    data, timeline = model.data, timeline_in_order(model.data)
    if "repeats" not in model.user_tower.output:  # else the model learns such a rule itself
        set_count_rule(terms, data)
    if timeline is not None and rehearse is not None:
        _learn(model, terms, *timeline, rehearse)
    yield
    # Positions count from the newest trained event, which has now moved.
    catch_up(model, terms, timeline[0] if timeline and not timeline[1].per_user else None)


def catch_up(model: "Recommender", terms: TimeTerms, timeline: Timeline | None = None) -> None:
    """Brings the clock, the items' counts and the average user up to the trained model."""
    if (clock := terms.clock()) is None:
        return
    timeline = timeline or Timeline.of(model.data, clock.per_user)
    clock = replace(timeline.clock(clock.per_user) or clock, period=clock.period)
    terms.count(timeline, clock)
    if model.dot_product:
        average, spread = _recent_users(model, timeline, clock)
        terms.average_user.assign(average)
        terms.keep_scales_for(spread, model.score_scale != "log")
    model.weights_changed()


def timeline_in_order(data: EncodedData) -> tuple[Timeline, Clock] | None:
    """None without times that differ, and for a random split, whose test lies among its events."""
    if "time" not in data.events.columns or data.shuffled:
        return None
    per_user = has_own_positions(data)
    timeline = Timeline.of(data, per_user)
    clock = timeline.clock(per_user)
    return None if clock is None else (timeline, clock)


def set_count_rule(terms: TimeTerms, data: EncodedData) -> None:
    """The rule starts at the weakest pair, and is off if all pairs are alike."""
    confidence = data.confidence(data.pairs)
    if len(confidence) and confidence.min() < confidence.max():
        terms.count_rule.assign([COUNT_SLOPE, confidence.min()])


def _learn(
    model: "Recommender",
    terms: TimeTerms,
    timeline: Timeline,
    clock: Clock,
    rehearse: Callable[[], object],
) -> None:
    data, cuts = model.data, timeline.cuts(CUTS)
    held_out = event_times(data, clock.per_user) > cuts[0]
    # A trained model keeps its terms, unless it has been given a whole period that is new to it.
    if held_out.sum() < FEWEST_EVENTS or data.events.trained[held_out].any():
        return

    def on_earlier() -> None:
        guests = data.guests.take(data.guests.columns["time"] <= cuts[0])
        model.data = replace(data, events=data.events.take(~held_out), guests=guests)
        rehearse()

    with nullcontext() if data.events.trained.any() else _rehearsed(model, on_earlier):
        fit_terms(model, terms, timeline, clock, cuts)


def fit_terms(
    model: "Recommender", terms: TimeTerms, timeline: Timeline, clock: Clock, cuts: np.ndarray
) -> None:
    """The model's weights must be from before the first of the `cuts`."""
    terms.count(timeline, clock)
    terms.trend.kernel.assign(
        fit_trend(terms.trend, timeline, clock, len(model.data.items), model.seed)
    )
    scorer = TimedScorer(model, anonymous=True)
    weighing = Weighing(scorer, timeline, cuts, model.seed)
    moments = held_out_moments(timeline, cuts)
    sample = partial(sample_requests, model, clock, moments, cuts[0], model.seed)
    weighing.fit(sample(), weighing.best_fade_rate(sample(SMALL_SAMPLE)))
    if model.dot_product:
        terms.spread.assign(_recent_users(model, timeline, clock)[1])


@contextmanager
def _rehearsed(model: "Recommender", rehearse: Callable[[], object]) -> Iterator[None]:
    """Inside, the model is as `rehearse` trained it. Afterwards only its time terms differ."""
    assert model.time_terms is not None
    model.build_optimizer()
    kept = {id(x) for x in model.time_terms.weights}
    variables = [x for x in (*model.variables, *model.optimizer.variables) if id(x) not in kept]
    values = [stored(x.numpy()) for x in variables]
    data, fitted = model.data, model.state.fitted
    try:
        rehearse()
        model.data = data
        yield
    finally:
        model.data, model.state.fitted = data, fitted
        for variable, value in zip(variables, values, strict=True):
            overwrite(variable, value)
            if is_mapped(value):
                release()


def _recent_users(
    model: "Recommender", timeline: Timeline, clock: Clock
) -> tuple[np.ndarray, float]:
    """The mean vector of recent users, and how far their scores spread around its."""
    scorer = TimedScorer(model, anonymous=True)
    latest = np.full(len(model.data.users), -np.inf)
    np.maximum.at(latest, timeline.user, timeline.time)
    latest[0] = -np.inf  # guests
    # One stray date can leave a single user in the last period.
    enough = np.sort(latest[np.isfinite(latest)])[-FEWEST_USERS:].min(initial=np.inf)
    since = min(clock.now - clock.period, enough)
    users, recent = np.flatnonzero(latest >= since), timeline.time >= since
    moments = Moments(users, np.full(len(users), clock.now))
    batches = sample_requests(model, clock, moments, clock.now, model.seed, SMALL_SAMPLE)
    inputs = (scorer.faded(scorer.user_inputs(request)) for _, request in batches)
    vectors = np.vstack([model.user_tower(x)["vector"] for x in inputs])
    items = np.random.default_rng(model.seed).choice(timeline.item[recent], SPREAD_ITEMS)
    scores = (vectors - vectors.mean(0)) @ scorer.items["vector"].rows(items).numpy().T
    return vectors.mean(0), float(np.sqrt(scores.var(1).mean()))
