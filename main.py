from latentloom.cli import main

raise SystemExit(main())
