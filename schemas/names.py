"""The names that people give to the contract's fields, and to some of their values."""

import re
import unicodedata
from functools import lru_cache

from tidemem.schemas.feedback import MEANINGS

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$", re.IGNORECASE)
_REMARK = re.compile(r"\(.*\)|\[.*\]")
_LONGEST = 200

# event_id has no other name: an order's id is shared by its items, which would become duplicates.
_OTHER_NAMES = {
    "user_id": "uid user customer client member visitor reviewer buyer username customerid "
    "clientid memberid visitorid reviewerid buyerid accountid shopperid personid profileid "
    "playerid readerid listenerid viewerid userpseudoid",
    "item_id": "iid item product movie book article track song productid movieid bookid articleid "
    "trackid songid videoid gameid appid recipeid animeid contentid listingid businessid sku "
    "skuid asin parentasin stockcode isbn productcode itemcode",
    "timestamp": "ts time date datetime unixtime unixtimestamp epoch timestampms timems "
    "timestamputc eventtime eventdate eventtimestamp createdat created occurredat ratedat "
    "purchasedat reviewdate reviewtime unixreviewtime orderdate ordertime purchasedate "
    "purchasetime invoicedate transactiondate ratingdate dateadded tdat",
    "rating": "stars starrating overall ratings userrating reviewrating score",
    "text": "reviewtext review reviewbody comment",
    "kind": "eventtype eventname",
    "title": "name productname itemname producttitle itemtitle movietitle booktitle "
    "moviename prodname",
    "brand": "brandname manufacturer itembrand",
    "categories": "category genres genre productcategory itemcategory categoryname class",
    "description": "productdescription itemdescription desc overview",
    "event_id": "",
    "available": "isavailable availability instock isinstock stockstatus isopen "
    "stock stockquantity",
    "updated_at": "",
    "price": "unitprice itemprice productprice variantprice pricefinal retailprice regularprice "
    "listprice priceusd priceeur",
    "instruction": "",
}
OTHER_NAMES = {field: names.split() for field, names in _OTHER_NAMES.items()}

_OTHER_KINDS = {
    "purchase": "purchased buy bought order ordered transaction",
    "view": "viewed viewitem productview productviewed pv",
    "click": "clicked selectitem",
    "play": "played",
    "cart": "addtocart addedtocart",
    "favorite": "favourite fav wishlist addtowishlist",
    "like": "liked",
    "comment": "commentcreated",
    "refund": "refunded",
    "return": "returned",
    "cancel": "canceled cancelled cancellation",
    "dislike": "disliked",
    "impression": "viewitemlist",
}
KIND_BY_NAME = {
    name: kind
    for kind in MEANINGS
    for name in (kind.replace("_", ""), *_OTHER_KINDS.get(kind, "").split())
}
_FLAGS = {
    True: "true t yes y instock available open preorder backorder onbackorder recommended",
    False: "false f no n outofstock soldout unavailable notavailable closed discontinued "
    "notrecommended",
}
FLAGS = {name: flag for flag, names in _FLAGS.items() for name in names.split()}
# Within a folded phrase, such as `Only 3 left in stock` or `https://schema.org/OutOfStock`.
STOCK_WORDS = re.compile(
    r"(?P<none>outofstock|soldout|discontinued|unavailable|(not|nolonger)\w*(available|instock)"
    r"|^(0|no|none|zero)(items|units)?(left)?(in)?stock|(back)?instocksoon)"
    r"|instock|lowstock|limitedavailability|preorder|backorder"
)

# What databases, pandas and analytics write for no value. `NA` and `Nan` can be real.
NO_TEXT = {"", "NULL", "null", "nan", "NaN", "NaT", "<NA>", "\\N", "#N/A", "(not set)", "(null)"}
NO_ID = NO_TEXT | {"None", "N/A", "n/a", "undefined", "(none)", "(not provided)", "(other)"}


def fold(name: str) -> str:
    """`User ID`, `userId`, `user_id:token` and `user-id (text)` are one name."""
    return _fold(name) if len(name) <= _LONGEST else ""


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    bare = _REMARK.sub("", _RECBOLE_TYPE.sub("", name)) or name
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", bare).casefold()))


FIELD_BY_NAME = {
    name: field for field, names in OTHER_NAMES.items() for name in (fold(field), *names)
}
