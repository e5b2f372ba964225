"""A command in a fresh sandbox; then a lasting one, with files, live output and a tool on the host."""

import pinfold


def population(city: str) -> int:
    """How many people live in a city."""
    return {"Oslo": 717_710, "Lima": 10_092_000}[city]


print(pinfold.run("echo $((6 * 7))").stdout.text, end="")

with pinfold.Sandbox() as box:
    box.write_file("cities.txt", "Oslo\nLima\n")
    box.exec("sort cities.txt", on_output=lambda output: print(output.text, end=""))
    code = "return sum(population(city=line.strip()) for line in open('cities.txt'))"
    print(box.exec(code=code, tools=[population]).check().result)
    print(box.exec("sleep 60", timeout_seconds=0.1).status)
