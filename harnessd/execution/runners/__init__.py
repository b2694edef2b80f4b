"""Gets a result for each test from a check that promises no JUnit report, with no change to the project.

Go and Cargo tell their results in their output, once `probes/wrapper.sh` has added an option. In Python and Node, a
probe is loaded into the runner, and writes them down. Each probe leaves the environment as the runner starts, so that a
run which a test starts is neither changed nor counted.

`watching.py` also has Python and Node tell which changed statements the tests run.
"""
