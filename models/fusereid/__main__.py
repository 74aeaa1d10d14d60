from fusereid.cli import main

main()
