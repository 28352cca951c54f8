"""From the `--lm` flags to models."""

from argparse import Namespace
from pathlib import Path

from tidemem.inference.models import Limits, Model, Models, open_model
from tidemem.schemas.errors import InputError


def models_of(arguments: Namespace, cache: Path) -> Models:
    """Each has a key of its own, so that one server's key never goes to another."""
    if getattr(arguments, "rank_lm", None) and not arguments.lm:
        raise InputError("--rank-lm needs --lm too; give both the same value to use one model")
    opened: dict[str, Model] = {}
    limits = Limits(
        arguments.lm_concurrency, arguments.lm_timeout, arguments.lm_gpu_share, arguments.lm_context
    )

    def model(flag: str) -> Model | None:
        if (where := getattr(arguments, flag, None)) and where not in opened:
            key_variable = f"TIDEMEM_{flag.upper()}_API_KEY"
            opened[where] = open_model(where, key_variable, cache, limits)
        return opened.get(where or "")

    return Models(model("lm"), model("rank_lm"), model("judge"))
