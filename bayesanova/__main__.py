"""`python -m bayesanova` is the command line."""

from bayesanova.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
