"""Users' text stays text, in a terminal or a log."""


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
