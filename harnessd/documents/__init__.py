"""Session documents: a Markdown file as the conversation."""
