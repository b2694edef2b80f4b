"""What memory knows of languages other than English. Pure; only `stemming` has a heavy import.

- `word_lists`: each language's function words and everyday words.
- `roles`: cuts a text into words, and says which of them name a subject.
- `detection`: which language a text is in.
- `word_pieces`: what stands in for words in scripts without spaces.
- `stemming`: stems, and which terms are forms of one word.
"""
