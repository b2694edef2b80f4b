"""The composition root, and the only code that imports adapters.

`parts` builds the daemon's parts, `features` declares what each feature adds, and `lifecycle` starts and stops them.
"""
