from ops_cli.main import main

main()
