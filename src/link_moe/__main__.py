import sys

from link_moe.cli.main import program

sys.exit(program())
