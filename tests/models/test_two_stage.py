import numpy as np
import pandas as pd
import pytest

from tests.support import assert_same_lists, fit, fitted, like, splits
from tfrec.models import TwoStage
from tfrec.ranking.request import Request, Rules


def test_it_is_the_ranker_over_the_retrievers_list():
    """The retriever has other data, and users whom the ranker has never seen."""
    train, _ = splits("KTGAN")
    retriever = fit(
        "KTGAN",
        like(train, train.interactions.assign(user=train.interactions["user"].replace(1, -1))),
        epochs=5,
    )
    ranker, users = fitted("DUMN"), [-1, 2, 3, 10**6]
    log = splits("DUMN")[0].interactions
    shortlist = retriever.recommend(users, 15, exclude=log[log["click"] == 1], history=[4])
    assert_same_lists(
        TwoStage(retriever, ranker, 15).recommend(users, 5, history=[4]),
        ranker.recommend(users, 5, candidates=shortlist, history=[4]),
    )


def test_the_stages_must_fit_together():
    train, _ = splits("DUMN")
    with pytest.raises(ValueError, match="must be a dot product"):
        TwoStage(fitted("DUMN"), fitted("AFM"))
    few = like(
        train,
        train.interactions[np.asarray(train.interactions["item"] < 9)],
        items=None,
        item_features=None,
    )
    with pytest.raises(ValueError, match="does not know 152 of the retriever's items"):
        TwoStage(fitted("CDL"), fit("Popularity", few))


def test_given_candidates_go_straight_to_the_ranker():
    both, allowed = TwoStage(fitted("CDL"), fitted("DUMN"), candidates=2), range(1, 90)
    options = {"k": 3, "candidates": allowed, "exclude_seen": False}
    assert_same_lists(both.recommend([1, 2], **options), both.ranker.recommend([1, 2], **options))


def test_the_stages_are_compiled_and_not_the_pair():
    with pytest.raises(ValueError, match="compile the retriever or the ranker"):
        fitted("TwoStage").compile("adam")


def test_user_features_of_the_request_reach_the_retriever():
    retriever, ranker = fitted("KTGAN"), fitted("Popularity")
    user = pd.DataFrame({"user": [-1], "tags": [["ghost", "cellar"]]})
    found = set(TwoStage(retriever, ranker, 5).recommend(user, 5)["item"])
    assert (
        found
        == set(retriever.recommend(user, 5)["item"])
        != set(retriever.recommend(-1, 5)["item"])
    )


def test_one_rows_k_does_not_change_anothers_list():
    pipeline = TwoStage(fitted("KTGAN"), fitted("Popularity"), 5).pipeline()

    def first_list(ks):
        rules = Rules(np.int32(ks), np.zeros((2, 1), np.int32), np.ones(2, bool))
        return (
            pipeline.run("recommend", Request(np.int32([1, 2]), rules=rules)).items[0, :5].tolist()
        )

    assert first_list([5, 100]) == first_list([5, 5]) != first_list([100, 5])
