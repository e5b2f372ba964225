"""A host tool: its arguments come as JSON on stdin, and its result goes to stdout. The table is made up."""

import json
import sys

CELSIUS = {"Beijing": 21, "Oslo": 9, "Lima": 24}

location = json.load(sys.stdin)["location"]
if location not in CELSIUS:
    sys.exit(f"there is no station in {location}")
print(json.dumps({"celsius": CELSIUS[location]}))
