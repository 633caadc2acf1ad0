"""For `python -m hospital_cl`, and so for `torchrun -m hospital_cl`."""

from hospital_cl.cli.commands import main

main()
