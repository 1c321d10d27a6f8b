"""Trends, recency and repeats, on top of any model that makes lists. See docs/time.md.

score = scale(user) * taste(the faded history, item) + trend(item) + repeat(user, item)
"""
