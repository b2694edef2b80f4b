"""Session documents, in which a user and an agent hold a conversation in a Markdown file.

A round is one exchange: the agent is shown what is new since the baseline, which is the document as of the last
answer, and its response is merged in and committed. `rounds` holds that design, and `text/` the pure work on lines.
"""
