"""The error that users see."""


class LatentwatchError(Exception):
    """A problem that the user can fix. The message is one line that names the cause and the remedy."""


def format_exception(error: BaseException) -> str:
    """Return the message of `error` on one line, after its type unless that is `LatentwatchError`."""
    message = str(error) if isinstance(error, LatentwatchError) else f"{type(error).__name__}: {error}"
    return " ".join(message.split())
