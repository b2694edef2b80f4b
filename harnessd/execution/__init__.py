"""Child processes, and what their output means.

- Running: `children` starts each command under `supervisor`, `survivors` ends what that could not, and `logs` keeps
  the output.
- What a child gets: `environment`, `runtimes`, and the rules of the sandbox in `sandbox/`.
- Reading a check's result: `reports` and `junit` for reports, `runners/` for runners that write none, and `summaries`,
  `symptoms` and `locations` for the output. `verdicts` judges it.
"""
