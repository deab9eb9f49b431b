from tapwood.cli.main import main

main()
