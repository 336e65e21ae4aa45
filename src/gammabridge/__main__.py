from gammabridge.cli import main

main()
