"""Scoring, filtering and top-k, for Python and the exports alike."""
