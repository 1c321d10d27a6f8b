import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

from tfrec import Category, Number, Text, Vector
from tfrec.data.features import Fitted
from tfrec.data.fields import Fields
from tfrec.data.text import tokenize
from tfrec.export.wire import Numbering


def encoded(feature, cells):
    fields, matrix = Fields.unfitted({"x": feature}).grow(pd.DataFrame({"x": cells}), "table")
    return pd.DataFrame(matrix.toarray(), columns=fields.labels()).iloc[:, 1:]


@pytest.mark.parametrize(
    "cells", [["a | b", None, "b"], [["a", "b"], [], np.array(["b"])], [{"a": 1, "b": 1}, "", "b"]]
)
def test_category_cells_in_every_form(cells):
    np.testing.assert_allclose(
        encoded(Category(sep="|"), cells)[["a", "b"]], [[0.5**0.5] * 2, [0, 0], [0, 1]]
    )


def test_a_number_is_one_category_whatever_its_type():
    assert encoded(Category(), [3, 3.0, "3", np.nan]).to_dict("list") == {"3": [1, 1, 1, 0]}


def test_composed_and_decomposed_accents_are_one_category():
    assert encoded(Category(), ["cafe\u0301", "caf\xe9"]).to_dict("list") == {"caf\xe9": [1, 1]}


@pytest.mark.parametrize(
    ("stored", "columns"),
    [(["e\u0301"], [0, 0]), (["\xe9"], [0, 0]), (["e\u0301", "\xe9"], [0, 1])],
)
def test_stored_categories_keep_their_columns_in_python_and_in_exports(stored, columns):
    feature, cells = Category(), ["e\u0301", "\xe9"]
    parsed, known = feature.parse(pd.Series(cells)), Fitted(pd.Index(stored), np.ones(len(stored)))
    assert feature.fit(parsed, known).values.tolist() == stored
    assert feature.encode(parsed, known).indices.tolist() == columns
    table = Numbering.of_categories(known.values, np.arange(1, len(stored) + 1))
    assert (table(tf.constant(cells)) - 1).numpy().tolist() == columns


def test_text_is_sublinear_tf_idf():
    texts = ["The cat, the hat", "a CAT and a dog", "", "dog dog dog"]
    reference = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit(texts)
    np.testing.assert_allclose(
        encoded(Text(), texts)[reference.get_feature_names_out()],
        reference.transform(texts).toarray(),
        atol=1e-6,
    )
    counts = [
        {"the": 2, "cat": 1, "hat": 1},
        {"a": 2, "cat": 1, "and": 1, "dog": 1},
        {},
        {"dog": 3},
    ]
    pd.testing.assert_frame_equal(encoded(Text(), counts), encoded(Text(), texts))
    assert list(encoded(Text(max_words=2), texts)) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("我喜欢科幻电影", "这部电影很好", "电影"),
        ("영화는 재미있다", "영화를 봤다", "영화"),
        ("iPhone手机", "ＩＰＨＯＮＥ 15", "iphone"),  # noqa: RUF001
        ("हिन्दी फ़िल्म", "हिन्दी गीत", "हिन्दी"),
        ("Straße", "STRASSE!", "strasse"),
    ],
)
def test_texts_on_one_subject_share_a_token(one, other, shared):
    assert set(tokenize(one)) & set(tokenize(other)) == {shared}


def test_numbers_ignore_units_and_outliers():
    plain = encoded(Number(), [*range(11), None]).to_numpy()
    np.testing.assert_allclose(plain[3], [0, 0.5, 0.5, 0, 0, 0])
    assert not plain[-1].any()
    np.testing.assert_allclose(
        encoded(Number(), [*np.arange(10) * 1e6, 1e30, None]).to_numpy()[:9], plain[:9]
    )


def test_vectors_are_centred_directions():
    np.testing.assert_allclose(
        encoded(Vector(), [[13, 4], None, np.array([7, -4])]),
        [[0.6, 0.8], [0, 0], [-0.6, -0.8]],
        atol=1e-6,
    )


def test_known_rows_encode_the_same_after_growing():
    table = pd.DataFrame({"x": ["a b", "b"], "n": [1, 5], "c": ["p", "q"]})
    fields, before = Fields.unfitted({"x": Text(), "n": Number(), "c": Category()}).grow(
        table, "table"
    )
    grown, _ = fields.grow(pd.DataFrame({"x": ["a new"], "n": [900], "c": ["r"]}), "table")
    assert grown.width == fields.width + 2
    np.testing.assert_array_equal(
        grown.encode(table).toarray()[:, : fields.width], before.toarray()
    )


def test_a_sketch_counts_shared_values():
    fields, matrix = Fields.unfitted({"x": Category()}).grow(
        pd.DataFrame({"x": [["a", "b"], ["b"], ["c"]]}), "table"
    )
    np.testing.assert_allclose(
        fields.sketch(matrix) @ fields.sketch(matrix).T, (matrix @ matrix.T).toarray(), atol=1e-6
    )


@pytest.mark.parametrize(
    ("feature", "cells", "message"),
    [
        (Number(), [1, "tall"], "'tall' in row 2"),
        (Vector(), [[1, 2], [1]], "one length"),
        (Vector(), [[1, np.nan]], "finite"),
        (Text(), ["x" * 1_000_001], "over the limit"),
        (Category(), [list(range(100_001))], "over the limit"),
        (Text(), [{"a": -1}], "negative"),
    ],
)
def test_bad_cells_are_named(feature, cells, message):
    with pytest.raises(ValueError, match=f"'x'.*{message}"):
        encoded(feature, cells)


@pytest.mark.parametrize(("first", "later"), [("22", "22.0"), ("22.0", "22"), ("22.0", 22)])
def test_a_category_written_as_a_float_is_the_same_category(first, later):
    fields, before = Fields.unfitted({"x": Category()}).grow(pd.DataFrame({"x": [first]}), "table")
    grown, after = fields.grow(pd.DataFrame({"x": [later]}), "table")
    assert grown.labels().tolist() == ["", first] and (before != after).nnz == 0
    assert encoded(Category(), [first, later]).to_dict("list") == {"22": [1, 1]}
