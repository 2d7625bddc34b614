"""The form of the names that tell nothing about the user's model."""

import re

PREFIXES = {
    "tensor": "t",
    "node": "n",
    "dimension": "d",
    "graph": "g",
    "function": "f",
    "domain": "local",
    "parameter": "p",
}
NEUTRAL = re.compile(rf"(?:{'|'.join(PREFIXES.values())})\d{{1,5}}|\?|-1")
