"""Which layers hold which parts of a kidney."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from histoloop.core.layers import name_key

Role: TypeAlias = Literal[
    "cortex",
    "medulla",
    "glomeruli",
    "sclerotic",
    "tubules",
    "atrophic",
    "arteries",
    "veins",
    "leukocytes",
    "capillaries",
    "inflamed",
    "fibrotic",
]
STRUCTURES: tuple[Role, ...] = (
    "glomeruli",
    "sclerotic",
    "tubules",
    "atrophic",
    "arteries",
    "veins",
)
"""What the cortex holds besides interstitium."""
TERRITORIES: tuple[Role, ...] = ("inflamed", "fibrotic")

WORDS: dict[Role, str] = {
    "cortex": "cortex",
    "medulla": "medulla and capsule",
    "glomeruli": "glomeruli",
    "sclerotic": "sclerotic glomeruli",
    "tubules": "tubules",
    "atrophic": "atrophic tubules",
    "arteries": "arteries",
    "veins": "veins",
    "leukocytes": "leukocytes",
    "capillaries": "capillaries",
    "inflamed": "inflamed territory",
    "fibrotic": "fibrotic territory",
}

_GLOMERULI = "glom(s|erulus|eruli)?"
_SCLEROTIC = "(global(ly)? )?(sclerotic|sclerosed|obsolescent)"
_TERRITORY = "( (territory|areas?|regions?|cortex))?"
# Whole names only: a glomerular tuft is no glomerulus, and arteriosclerosis is no artery.
_USUAL: dict[Role, str] = {
    "cortex": "((renal|kidney) )?cortex|cortical interstitium",
    "medulla": "(renal |inner |outer )?medulla|(renal )?capsule|medullary interstitium",
    "glomeruli": f"((normal|healthy|open|viable|non ?{_SCLEROTIC}|segmentally sclerotic) )?"
    f"{_GLOMERULI}",
    "sclerotic": f"{_SCLEROTIC}( {_GLOMERULI})?",
    "tubules": "((normal|healthy|(proximal|distal)( convoluted)?|non ?atrophic) )?tubul(es?|us|i)"
    "|collecting ducts?",
    "atrophic": "atrophi(c|ed)( tubul(es?|us|i))?|tubular atrophy",
    "arteries": "arter(y|ies)( (and )?arterioles?)?|arterioles?",
    "veins": "veins?",
    "leukocytes": "((leu[ck]o|lympho|mono|granulo)cyte|(neutro|eosino)phil|macrophage"
    "|(inflammatory|immune|plasma) cell)s?",
    "capillaries": "(peritubular )?capillar(y|ies)|ptcs?",
    "inflamed": f"(inflamed|(interstitial )?inflammation){_TERRITORY}",
    "fibrotic": f"(fibrotic|(interstitial )?fibrosis|ifta){_TERRITORY}",
}


def plain(name: str) -> str:
    """KPMP joins words with underscores, and has a slash that files cannot keep."""
    return name_key(re.sub("[-_/]", " ", name))


@dataclass(frozen=True)
class Roles:
    chosen: dict[Role, list[str]]
    """The user's names for a role, which replace the usual ones."""

    def of(self, name: str) -> Role | None:
        key = plain(name)
        chosen = (role for role, names in self.chosen.items() if key in map(plain, names))
        usual = (
            role
            for role, pattern in _USUAL.items()
            if not self.chosen.get(role) and re.fullmatch(pattern, key)
        )
        return next(chosen, None) or next(usual, None)

    def family(self, name: str) -> str:
        """A tubule may be redrawn as an artery, but a leukocyte that fills a capillary is both."""
        role = self.of(name)
        return "structures" if role in STRUCTURES else role or f"layer {name_key(name)}"
