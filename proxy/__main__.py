"""`python -m proxy` is the command."""

from proxy.cli import main

main()
