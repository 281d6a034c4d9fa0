"""Runs the command line as `python -m triangle_cli`."""

from triangle_cli.cli.main import main

if __name__ == "__main__":
    main()
