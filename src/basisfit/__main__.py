from basisfit.cli import main

main()
