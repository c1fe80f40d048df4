"""`python -m wattpace`."""

from wattpace.cli import main

main()
