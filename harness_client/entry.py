"""The `hctl` executable. A hook runs at every prompt, so it does not wait for the command line's imports."""

import sys

_INTERRUPTED = 130


def main() -> None:
    """Run the hook or the command line, whichever the arguments name."""
    try:
        _dispatch()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _dispatch() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"] and arguments[-1] not in ("-h", "--help"):
        from harness_client import hook

        hook.main(arguments[1:])
    from harness_client.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
