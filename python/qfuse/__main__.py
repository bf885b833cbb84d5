import sys

from qfuse._cli import main

sys.exit(main())
