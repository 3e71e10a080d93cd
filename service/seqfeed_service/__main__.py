from seqfeed_service.cli.main import main

main()
