"""Array helpers for rows that are grouped by user."""

from collections.abc import Iterator

import numpy as np

from tfrec.data.mapped import chunks


def group_offsets(groups: np.ndarray, size: int) -> np.ndarray:
    """Where each of `size` groups starts once rows are sorted by group, and where the last ends."""
    counts = np.zeros(max(size, groups.max(initial=-1) + 1) + 1, np.int64)
    np.add.at(counts[1:], groups, 1)  # `bincount` would copy them all to 64 bits
    return np.cumsum(counts)


def places(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each of the consecutive groups that have these lengths."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def last_of_groups(groups: np.ndarray, count: int) -> np.ndarray:
    """Marks the last `count` rows of each group, among rows that are sorted by group."""
    last = np.ones(len(groups), bool)
    last[:-count] = groups[:-count] != groups[count:]
    return last


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start:start + length`, joined end to end."""
    return np.repeat(starts, lengths) + places(lengths)


def pad_rows(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """One row for each slice of `values`, filled with zeros on the right and at least one wide."""
    padded = np.zeros((len(starts), lengths.max(initial=1)), values.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = values[ranges(starts, lengths)]
    return padded


def cut_runs(offsets: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each group into near-equal runs of at most `longest` rows: (group, start, length)."""
    sizes = np.diff(offsets)
    n_runs = -(-sizes // longest)
    group = np.repeat(np.arange(len(sizes)), n_runs)
    place, size, count = places(n_runs), sizes[group], n_runs[group]
    first, last = place * size // count, (place + 1) * size // count
    return group, offsets[group] + first, last - first


def batches_by_length(lengths: np.ndarray, max_rows: int, max_cells: int) -> Iterator[np.ndarray]:
    """Yields positions in batches of like length, so that padding a batch takes bounded memory."""
    order = np.argsort(lengths, kind="stable")
    start = 0
    while start < len(order):
        batch = order[start : start + max_rows]
        cells = lengths[batch] * np.arange(1, len(batch) + 1)
        size = max(1, int(np.searchsorted(cells, max_cells, side="right")))
        yield batch[:size]
        start += size


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One integer for each (user, item) pair of indices, which sorts by user and then by item."""
    return (users.astype(np.int64) << 32) | items


def distinct(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for values below `size`, without a sort where it can."""
    if size > 16 * len(values):
        return np.unique(values, return_inverse=True)
    used = marked(values, size)
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[values]


def sort_order(*keys: np.ndarray) -> np.ndarray:
    """The stable order by several keys, the first counting most. Integers must fit in 31 bits.

    NumPy sorts plain integers many times faster than `lexsort` or a stable `argsort` does, so each
    pass sorts a key with its position in the low bits.
    """
    order = None
    for key in reversed(keys):
        ranks = np.unique(key, return_inverse=True)[1] if key.dtype.kind == "f" else key
        packed = np.empty(len(key), np.int64)
        for rows in chunks(len(key)):
            in_order = ranks[rows if order is None else order[rows]]
            packed[rows] = pair_keys(in_order, np.arange(rows.start, rows.stop))
        packed.sort()
        packed &= 0xFFFFFFFF
        order = packed if order is None else order[packed]
    assert order is not None
    return order


def user_time_keys(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Keys that sort by user (or any other group) and then by time, as complex numbers do."""
    return users + 1j * times


def marked(indices: np.ndarray, size: int) -> np.ndarray:
    """A mask of `size` entries that is true at these indices."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def centred_logs(indices: np.ndarray, size: int) -> np.ndarray:
    """The log count of each index, less their mean. An index that never occurs is average."""
    counts = np.bincount(indices, minlength=size)
    logs = np.log1p(counts)
    return np.where(counts > 0, logs - logs.sum() / max(1, np.count_nonzero(counts)), 0)
