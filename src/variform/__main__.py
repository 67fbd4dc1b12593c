from variform.cli import main

main()
