"""Reads what people and agents say, without a model: decisions, instructions, and what replaces what. Pure.

Developers announce a change with a few hundred set phrases, such as "instead of", "is gone" or "from now on".
`cue_phrases` lists them for each language. `tokens` finds them in a sentence, and `reading` takes the words next to
them for what is given up and what is taken up. The rest compares those words.

| Module | Answers |
|---|---|
| `sentences` | Where do sentences begin, and which are the writer's own words? |
| `reading`, `statement` | What does a sentence give up, take up and name? |
| `kinds` | Is it a decision, a standing instruction, a correction, or passing state? |
| `replacing` | Does a later sentence replace an earlier one? |
| `remarks`, `learning` | Which of the user's sentences make a rule? |
| `prompts` | Is a prompt routine, a question, or about an earlier command? |
"""
