"""What memory knows of languages other than English. Pure, and without heavy imports.

- `word_lists`: each language's function words and everyday words.
- `roles`: cuts a text into words, and says which of them name a subject.
- `detection`: which language a text is in.
"""
