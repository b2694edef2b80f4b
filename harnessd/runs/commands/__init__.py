"""One module for each command on runs, named as in `hctl`."""
