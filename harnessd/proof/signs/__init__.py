"""Rules that read a change for signs that it is wrong though its checks pass. `rules.py` lists them."""
