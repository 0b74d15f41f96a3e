from vda_dist.cli.main import main

main()
