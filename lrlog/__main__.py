from lrlog.cli.main import main

main()
