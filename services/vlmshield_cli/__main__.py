import sys

from vlmshield_cli.main import main

sys.exit(main())
