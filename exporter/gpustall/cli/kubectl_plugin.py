"""`kubectl gpustall`. kubectl runs the program `kubectl-gpustall` with the remaining arguments."""

import sys
from collections.abc import Sequence

from gpustall.cli.main import COMMANDS
from gpustall.cli.main import main as gpustall

_GROUP_FLAGS = ("-h", "--help", "--version")
# kubectl users put these before the command.
_FLAGS_WITH_VALUES = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")


def reorder_arguments(arguments: Sequence[str]) -> list[str]:
    """Returns `arguments` with the command before the flags. The default command is `why`."""
    if not arguments or arguments[0] in _GROUP_FLAGS:
        return list(arguments)
    for index, argument in enumerate(arguments):
        if not argument.startswith("-") and not (index and arguments[index - 1] in _FLAGS_WITH_VALUES):
            if argument in COMMANDS:
                return [argument, *arguments[:index], *arguments[index + 1 :]]
            break
    return ["why", *arguments]


def main() -> None:
    # kubectl accepts -n=NAME, which click would read as the value "=NAME".
    arguments = [
        argument.replace("=", "", 1) if argument[:3] in ("-n=", "-o=") else argument for argument in sys.argv[1:]
    ]
    gpustall(reorder_arguments(arguments), prog_name="kubectl gpustall")
