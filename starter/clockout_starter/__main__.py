from clockout_starter.cli import main

main()
