"""Where the `tapwood` command starts."""

from tapwood.cli.signals import stopping_on_signals


def start() -> None:
    with stopping_on_signals():  # from before the imports, which take long enough to be interrupted
        from tapwood.cli.main import main

        main()


if __name__ == "__main__":
    start()
