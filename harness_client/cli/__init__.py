"""The `hctl` command line.

Each command is a module of the same name, listed in `main.SECTIONS` and imported only when it is called. A command
builds a request, sends it with `Invocation.call`, and prints the result as JSON or text with `Invocation.print`.
Modules named `*_text` format results for people, and the dashboard shares them.
"""
