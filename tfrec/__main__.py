from tfrec_launcher import main

raise SystemExit(main())
