"""Skip-gram with negative sampling, for walks and for tags alike."""

from collections.abc import Iterator

import numpy as np
from gensim.models import Word2Vec

from tfrec.data.mapped import chunks


def skip_gram(
    sentences: np.ndarray, n_tokens: int, dim: int, seed: int, window: int = 4
) -> np.ndarray:
    """A vector for each token (zeros if unseen), from rows of tokens in which 0 is a gap."""
    vectors = np.zeros((n_tokens, dim), np.float32)
    if not sentences.any():
        return vectors
    names = np.arange(n_tokens).astype(str).astype(object)
    names[0] = None

    def corpus() -> Iterator[list[str]]:
        for rows in chunks(*sentences.shape):
            yield from (list(filter(None, row)) for row in names[sentences[rows]].tolist())

    # With one worker, a seed gives one result.
    model = Word2Vec(
        vector_size=dim,
        window=window,
        min_count=1,
        sg=1,
        negative=4,
        alpha=0.05,
        sample=1e-2,
        workers=1,
        seed=seed,
    )
    model.build_vocab(corpus())
    model.train(corpus(), total_examples=len(sentences), epochs=1)
    vectors[np.array(model.wv.index_to_key, int)] = model.wv.vectors
    return vectors
