"""Why a file cannot be read."""


class DocumentError(Exception):
    """`problem` and `detail` never quote a value, which may be a credential. The whole message may.

    `line` is 0 when the problem is with the whole file.
    """

    def __init__(self, line: int, problem: str, detail: str = "", *, message: str = "") -> None:
        super().__init__(message or (f"{problem}: {detail}" if detail else problem))
        self.line = line
        self.problem = problem
        self.detail = detail
