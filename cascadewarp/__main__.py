from cascadewarp.cli.app import main

main()
