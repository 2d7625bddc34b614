"""Cases for the rules in einsum.py."""

from rewrite_cases import case

EQUATIONS = [
    ("bij,kbj->kib", "f2,N,M", "f3,2,M"),
    ("i,j->ij", "fN", "fM"),
    ("i,i", "fN", "fN"),
    ("ba", "fN,M"),
    ("...ii -> ...i", "f2,N,N"),
    ("iji", "fN,2,N"),
    ("ij->i", "iN,M"),
    ("...ij,...jk", "f2,1,N,M", "f1,3,M,2"),
    ("abcij,abcjk->cbaik", "f2,3,2,N,M", "f2,3,2,M,2"),
    ("ij,kl,jk->li", "f2,N", "fM,3", "fN,M"),
    ("ij,ij->j", "f1,M", "fN,M"),
    ("ij,->ji", "fN,M", "f"),
]

CASES = {
    "einsum-as-matmul": [
        case(
            f'y = Einsum<equation="{equation}">({", ".join("xzw"[: len(specs)])})',
            13,
            **dict(zip("xzw", specs, strict=False)),
        )
        for equation, *specs in EQUATIONS
    ],
}
INEXACT = {
    "einsum-as-matmul": {"infinite"},  # a sum that is taken before the product
}
