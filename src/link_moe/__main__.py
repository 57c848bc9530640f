import sys

from link_moe.cli.main import main

sys.exit(main())
