from tfrec.models.next_item.model import NextItem

__all__ = ["NextItem"]
