from fitbrief.reports.execution.process import configure_main_process
lazy from fitbrief import cli


def main() -> None:
    configure_main_process()  # first, so that Ctrl-C is quiet during the imports too
    cli.main()


if __name__ == "__main__":
    main()
