"""`python -m widelimit` is the `widelimit` command."""

from widelimit._cli.main import main

raise SystemExit(main())
