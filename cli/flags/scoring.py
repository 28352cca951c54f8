"""The flags that say which systems an experiment scores, and how."""

from collections.abc import Callable

from tidemem.cli.flags import files
from tidemem.cli.flags.values import checked, duration, names, whole_from
from tidemem.replay.evaluation.options import Candidates


def systems(add: Callable[..., object], default: tuple[str, ...]) -> None:
    add(
        "--systems",
        metavar="A,B",
        type=names,
        default=default,
        help=f"default: {', '.join(default)}; with --lm also memrec, atomrec, steam, plain-llm",
    )
    add(
        "--candidates",
        metavar="full|uniform:N|popular:N",
        type=checked(Candidates.parse),
        default=Candidates(),
        help="what each target is ranked among (default: full)",
    )
    add("--sample", metavar="N", type=whole_from(1), help="score only N events; all are learned")
    add("--seed", metavar="N", type=whole_from(0), default=0, help="default: 0")
    add(
        "--epoch",
        dest="epoch_seconds",
        metavar="LENGTH",
        type=duration,
        help="how often systems learn, such as 15m, 6h or 7d (default: 1d, or less in a short log)",
    )
    add("--resume", action="store_true", help="finish a stopped replay that had the same --out")
    add("--slices", action="store_true", help="show results by drift, activity and item age")
    files.only_logged_items(add)
