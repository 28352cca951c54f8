"""What each kind of interaction means."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field


class Effect(StrEnum):
    CHOICE = "choice"  # interest, and the user now has the item
    INTEREST = "interest"  # the item stays eligible
    TAKES_BACK = "takes-back"  # undoes the user's last choice of the item; with none, as below
    UNDOES = "undoes"  # withdraws their interest in it, or else a dislike, and never a choice
    DISLIKE = "dislike"
    NOTHING = "nothing"


class Meaning(Struct, frozen=True, forbid_unknown_fields=True):
    effect: Effect = Effect.CHOICE
    strength: Annotated[float, Meta(gt=0, le=10)] = 1.0

    @property
    def is_for(self) -> bool:
        return self.effect in (Effect.CHOICE, Effect.INTEREST)


_WEAK, _STRONG = Meaning(Effect.INTEREST, 0.3), Meaning(Effect.INTEREST)
_CHOICE, _UNDOES = Meaning(), Meaning(Effect.UNDOES)

MEANINGS: dict[str, Meaning] = {
    "purchase": _CHOICE,
    **dict.fromkeys(("view", "click", "play"), _WEAK),
    **dict.fromkeys(("cart", "favorite", "bookmark", "like", "follow", "comment"), _STRONG),
    **dict.fromkeys(("refund", "return", "cancel"), Meaning(Effect.TAKES_BACK)),
    **dict.fromkeys(
        ("remove_from_cart", "unfavorite", "unbookmark", "unlike", "unfollow"), _UNDOES
    ),
    **dict.fromkeys(("undislike", "unhide"), _UNDOES),
    **dict.fromkeys(("dislike", "hide"), Meaning(Effect.DISLIKE)),
    "impression": Meaning(Effect.NOTHING),
}


class FeedbackSettings(Struct, frozen=True):
    """How events' kinds and ratings are read."""

    kinds: dict[str, Meaning] = field(default_factory=dict)  # in place of the built-in ones
    rating_scale: Annotated[float, Meta(gt=0)] | None = None  # its top; by default, as seen

    def not_choices(self) -> list[str]:
        """Return the kinds that show no interest in the item."""
        return [kind for kind, meaning in (MEANINGS | self.kinds).items() if not meaning.is_for]

    def meaning_of(self, kind: str) -> Meaning:
        """Return the kind's meaning. No kind, or an unknown one, is a plain choice."""
        return self.kinds.get(kind) or MEANINGS.get(kind, _CHOICE)
