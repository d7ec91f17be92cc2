from lit_adv.cli.main import main

main()
