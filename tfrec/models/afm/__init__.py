from tfrec.models.afm.model import AFM

__all__ = ["AFM"]
