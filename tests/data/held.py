"""Views of what `EncodedData` holds, for the tests beside this file."""

from tfrec.data.storage import load_data, save_data


def held_rows(data, *roles):
    """The events as sorted tuples of user, item and these columns."""
    events = data.events
    ids = data.users.vocabulary.decode(events.user), data.items.vocabulary.decode(events.item)
    return sorted(zip(*ids, *(events.columns[role].tolist() for role in roles), strict=True))


def stored(data, folder):
    save_data(data, folder)
    return load_data(folder)
