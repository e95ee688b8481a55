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


class FrameExpired(EdgetailorError):
    code = "frame_expired"


class UnknownLabel(EdgetailorError):
    code = "unknown_label"


class InternalError(EdgetailorError):
    code = "internal"


class Timeout(EdgetailorError, TimeoutError):
    """Raised by the client alone, when the daemon is absent or too slow."""

    code = "timeout"


def error_for(code: str, message: str) -> EdgetailorError:
    kinds = {kind.code: kind for kind in EdgetailorError.__subclasses__()}
    return kinds.get(code, EdgetailorError)(message)
