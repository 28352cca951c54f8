import sys

from tidemem.cli.main import main

sys.exit(main())
