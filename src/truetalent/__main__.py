"""`python -m truetalent` is the command."""

from truetalent.cli import main

if __name__ == "__main__":
    main()
