from tokexp.cli.main import main

main()
