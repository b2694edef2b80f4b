"""The only code that runs git. Start with `repository.py`; `program.py` starts the processes."""
