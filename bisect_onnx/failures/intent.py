"""Whether a converter refuses a model on purpose. Only its words can tell, so this is a reading and no proof."""

import re

from .signature import Failure

LIMIT = re.compile(
    r"(?i)unsupported|unimplemented|not ?implemented|not (?:yet |currently |be )?support|n't support|only support"
    r"|supports? only|not (?:exists? or |an? )?registered|no (?:\w+ ){1,3}(?:found|registered|available) for"
    r"|could not find an implementation|plugin not found|unresolved custom op"
    r"|(?:must|needs? to) be (?:a )?(?:const|static)|not allowed|remove \S+ manually|不支持|exceeds? the max"
)
# Nobody raises these to tell a user of a limit.
MISHAP = re.compile(
    r"\b(?:Attribute|Key|Index|Name|UnboundLocal|ZeroDivision|Recursion|System)Error\b|NoneType"
    r"|unsupported operand type|(?i:internal (?:compiler )?error)"
)


def is_stated_limit(failure: Failure, threshold: int | None = None) -> bool:
    """`threshold` is the highest value of some number that was seen to pass. A message that has it states a limit."""
    cause = "\n".join([failure.line, *failure.cause])
    names_threshold = threshold is not None and not stated_numbers(failure).isdisjoint({threshold, threshold + 1})
    return (
        failure.signature.kind == "error" and bool(names_threshold or LIMIT.search(cause)) and not MISHAP.search(cause)
    )


def stated_numbers(failure: Failure) -> set[int]:
    """The whole numbers of the message, apart from the lines of source files."""
    return {int(number) for line in failure.cause for number in re.findall(r"(?<![\w.:])\d{1,9}(?!\w)", line)}
