"""Run as a program, loads the SavedModel that it is given, and prints why if that fails."""

import sys
from pathlib import Path

from nightgate_core.errors import StatusError
from nightgate_core.runtime.model import Model


def main() -> None:
    try:
        if not Model(Path(sys.argv[1])).signatures:
            print("It has no signatures, so nothing can call it.")
            sys.exit(1)
    except StatusError as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
