from fusereid.terminal.cli import main

main()
