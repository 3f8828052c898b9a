from memspool.cli import main

main()
