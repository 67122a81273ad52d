from ocuflow.cli import main

main()
