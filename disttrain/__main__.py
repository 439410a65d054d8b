"""`python -m disttrain`, for where the script is not on PATH."""

from disttrain.cli import main

main(prog_name="disttrain")
