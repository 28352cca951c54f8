"""MemRec's offline stage: a model writes pruning rules for a domain, from its statistics."""

from collections import Counter
from typing import get_args

from tidemem.inference.account import Account
from tidemem.inference.lm import BadReplyError, Json
from tidemem.inference.models import Model
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.replay.readers.dataset import Dataset
from tidemem.schemas.errors import InputError
from tidemem.schemas.rules import PruningFeature
from tidemem.schemas.settings import DAY, Settings

_SHARES = ("edge_weight", "metadata_overlap", "memory_similarity")
_CATEGORIES = 8
_STATISTICS = {
    "median events per user": "SELECT count(*) FROM events GROUP BY user_id",
    "median events per item": "SELECT count(*) FROM events GROUP BY item_id",
    "median days between a user's visits": f"""
        SELECT (timestamp - lag(timestamp) OVER (PARTITION BY user_id ORDER BY timestamp)) / {DAY}
        FROM (SELECT DISTINCT user_id, timestamp FROM events)""",
    "median days from a user's first event to their last": f"""
        SELECT (max(timestamp) - min(timestamp)) / {DAY} FROM events GROUP BY user_id""",
}


def write_rules(dataset: Dataset, domain: str, model: Model, settings: Settings) -> str:
    """Return the text of a rules file that the model wrote."""
    page, lm = PromptPage(settings), model.charged_to(account := Account())
    page.add("Domain", [domain])
    page.add("Statistics", _statistics(dataset))
    rule = shapes.record(
        feature=shapes.one_of(get_args(PruningFeature)),
        op=shapes.one_of("><"),
        threshold={"type": "number"},
        multiplier={"type": "number"},
    )
    schema = shapes.record(rules=shapes.several(rule, 5, least=3))
    (reply,) = lm.ask([page.question("rules", schema, _check)])
    if reply is None:
        raise InputError(
            f"the model gave no usable rules in two tries ({account.last_fault}); "
            "try a larger model, or another --domain"
        )
    tables = (
        f'[[rules]]\nwhen = [["{rule["feature"]}", "{rule["op"]}", {rule["threshold"]:g}]]\n'
        f"multiply = {rule['multiplier']:g}\n"
        for rule in reply["rules"]
    )
    return "\n".join([f"# Written by the model {lm.name!a}. Check them before use.\n", *tables])


def _statistics(dataset: Dataset) -> list[str]:
    summary = dataset.summary
    lines = [f"{summary.events} events, {summary.users} users, {summary.items} items"]
    for name, query in _STATISTICS.items():
        ((median,),) = dataset.select(f"SELECT median(x) FROM ({query}) AS found(x)")
        lines += [] if median is None else [f"{name}: {median:.3g}"]
    counts = Counter(name[:40] for item in dataset.items for name in item.categories)
    names = ", ".join(name for name, _ in counts.most_common(_CATEGORIES))
    return [*lines, f"commonest categories: {names}"] if names else lines


def _check(reply: Json) -> None:
    """Refuse a rule that could never apply, since nobody would notice that it did nothing."""
    for rule in reply["rules"]:
        most = 1 if rule["feature"] in _SHARES else 100_000
        if not 0 <= rule["threshold"] <= most:
            raise BadReplyError(f"a threshold for {rule['feature']} must lie from 0 to {most}")
        if not 0 <= rule["multiplier"] <= 100:
            raise BadReplyError("a multiplier must lie from 0 to 100")
