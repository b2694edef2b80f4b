#!/bin/sh
# Stands in for a program on a check's PATH, and adds the option that makes it tell of every test.
# It lies in FOLDER/wrappers/PROGRAM/PROGRAM.
program=${0##*/}
folder=${0%/wrappers/*}

# The tests, and whatever they start, get the PATH that the check had.
rest=$PATH:
PATH=
while [ -n "$rest" ]; do
  entry=${rest%%:*}
  rest=${rest#*:}
  case $entry in
    "$folder"/wrappers/*) ;;
    *) PATH=$PATH:$entry ;;
  esac
done
PATH=${PATH#:}

case $program in
  go)
    case "$1 $2" in
      "test -C" | "test -C="*) ;; # Go wants this option first.
      "test "*) shift && set -- test -v "$@" ;;
    esac
    ;;
  cargo)
    toolchain=
    case $1 in +*) toolchain=$1 && shift ;; esac
    if [ "$1" = test ] || [ "$1" = t ]; then
      shift
      for word; do
        shift
        case $word in
          -q | --quiet | --no-fail-fast) ;;
          *) set -- "$@" "$word" ;;
        esac
      done
      set -- test --no-fail-fast "$@"
    fi
    set -- ${toolchain:+"$toolchain"} "$@"
    ;;
  *)
    # A script has replaced PYTHONPATH.
    export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}"
    ;;
esac
exec "$program" "$@"
