from pg_relay.cli import main

main(prog_name="pg_relay")
