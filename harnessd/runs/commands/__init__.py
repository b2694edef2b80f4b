"""One module for each command on runs, named as in `hctl`.

`creation`, `feedback` and `stopping` hold what several of them share.
"""
