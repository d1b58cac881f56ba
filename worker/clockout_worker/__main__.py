from clockout_worker.cli import main

main()
