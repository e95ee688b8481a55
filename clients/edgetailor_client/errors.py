"""Each error carries the code that stands for it on the wire."""


class EdgetailorError(Exception):
    code = "error"


class BadMessage(EdgetailorError):
    code = "bad_message"


class UnsupportedVersion(EdgetailorError):
    code = "unsupported_version"


class BadFrame(EdgetailorError):
    code = "bad_frame"


class UndecodableImage(EdgetailorError):
    code = "undecodable_image"


class TooLarge(EdgetailorError):
    code = "too_large"


class Dropped(EdgetailorError):
    """The daemon is overloaded, and went on to a newer frame."""

    code = "dropped"


class StaleShrink(EdgetailorError):
    """The model's size changed. The SDK deals with this by sending the frame again."""

    code = "stale_shrink"


class Refused(EdgetailorError):
    """A command that can't be carried out. Nothing has changed."""

    code = "refused"


class FrameExpired(EdgetailorError):
    code = "frame_expired"


class UnknownLabel(EdgetailorError):
    code = "unknown_label"


class InternalError(EdgetailorError):
    code = "internal"


class Forbidden(EdgetailorError):
    """Raised by the client alone, when its key or its user has no right to a socket."""

    code = "forbidden"


class Timeout(EdgetailorError, TimeoutError):
    """Raised by the client alone, when the daemon is absent or too slow."""

    code = "timeout"


def error_for(code: str, message: str) -> EdgetailorError:
    kinds = {kind.code: kind for kind in EdgetailorError.__subclasses__()}
    return kinds.get(code, EdgetailorError)(message)


def no_answer(endpoint: str, seconds: float) -> Timeout:
    return Timeout(f"no answer from {endpoint} in {seconds:g} s; is `edgetailor serve` running there?")
