from hypothesis import Phase, settings

# For `make fuzz`. Explaining a failure would take minutes, since it traces each line of the parser.
settings.register_profile(
    "fuzz",
    settings.get_profile("seeded"),
    derandomize=False,
    max_examples=5_000,
    phases=set(Phase) - {Phase.explain},
)
