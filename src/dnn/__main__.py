"""`python -m dnn` is the `halidepy-dnn` command, for a build system that knows its Python and not its PATH."""

from dnn.cli import app

if __name__ == "__main__":
    app(prog_name="halidepy-dnn")
