"""Child processes, and what their output means.

- Running: `children` starts each command under `supervisor`, `survivors` ends what that could not, and `logs` keeps
  the output.
- What a child gets: `environment`, `isolation` and `runtimes`.
- Reading a check's result: `reports`, `junit`, `summaries`, `symptoms` and `locations`; `verdicts` judges it.
"""
