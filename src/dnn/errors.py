"""The one exception that dnn raises for bad input."""


class error(Exception):
    """Bad input, as `cv2.error`. It reads "file: layer 'name': cause", leaving out the parts that are unknown."""

    def __init__(self, cause: str, file: str | None = None, layer: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        """What is wrong, without the file or the layer."""
        self.file = file
        """The file at fault, or None."""
        self.layer = layer
        """The name of the layer at fault, or None."""

    @property
    def msg(self) -> str:
        """The whole message, under the name that OpenCV gives it."""
        return str(self)

    def __str__(self) -> str:
        layer = f"layer '{self.layer}'" if self.layer else None
        return ": ".join(part for part in (self.file, layer, self.cause) if part)


class located:
    """Name the file and the layer in any `error` raised inside, so that the code there need only state the cause.

    Every forward enters it, and a class costs a third of what a generator does.
    """

    def __init__(self, file: str | None = None, layer: str | None = None) -> None:
        self.file, self.layer = file, layer

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, problem: BaseException | None, __: object) -> None:
        if isinstance(problem, error):
            problem.file, problem.layer = problem.file or self.file, problem.layer or self.layer


def expect(condition: object, cause: str) -> None:
    """Raise `error(cause)` unless the condition holds."""
    if not condition:
        raise error(cause)
