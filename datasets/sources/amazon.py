"""Item categories from the product metadata of the McAuley Lab's Amazon reviews 2018."""

import html
import json
from pathlib import Path

from ..errors import InputError
from ..readers.compression import DECOMPRESSION_ERRORS, open_binary

# The SA-CAISR paper's categories, such as "Camping & Hiking", are the ones below these.
_DEPARTMENTS = {"Sports & Outdoors", "Sports & Fitness", "Outdoor Recreation"}


def read_categories(path: Path) -> dict[str, str]:
    """Return the category of each ASIN that has one in `path`, a JSON object on each line."""
    categories: dict[str, str] = {}
    try:
        with open_binary(path) as file:
            for product in (json.loads(line) for line in file if not line.isspace()):
                # The files have one path as "category". Their documentation has a list of paths.
                names = product.get("category") or (product.get("categories") or [[]])[0]
                names = [name for name in map(html.unescape, names) if name not in _DEPARTMENTS]
                if names:
                    categories.setdefault(product["asin"], names[0])
    except (*DECOMPRESSION_ERRORS, ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} is not Amazon product metadata ({error!r}). Move it away."
        ) from error
    return categories
