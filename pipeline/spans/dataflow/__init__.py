"""What each step relied on, derived from fingerprints of what steps gave and took.

`clues.py` reads one span, `linking.py` joins a flow's clues, and `keeping.py` stores both.
"""
