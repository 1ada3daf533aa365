"""A plug-in action that writes one line to a file."""


def apply(unit, value):
    with open(value["path"], "w") as file:
        file.write(value["text"] + "\n")
    unit.output("count", "1")
