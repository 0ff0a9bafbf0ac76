"""Lets `python -m interp` stand for the `interp` command."""

from interp.cli.main import main

if __name__ == "__main__":
    main(prog_name="interp")
