"""The dashboard that `hctl top` opens, built on Textual.

It shows the same text as the commands print. It never polls: subscriptions to events and status say when to read
again. `app.py` is the frame, and each tab is a `Panel`.
"""
