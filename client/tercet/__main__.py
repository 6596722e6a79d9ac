from tercet.cli import main

main(prog_name="tercet")
