from ppl_shrinkage.cli.main import main

main()
