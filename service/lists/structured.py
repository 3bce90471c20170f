"""Class lists in JSON, YAML and Python, each read by that language's own parser."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import yaml

from clipshift.service.lists.text import cleaned, doubt, plain

# Where other tools keep their classes: YOLO, Hugging Face and COCO.
_KEYS = ("names", "id2label", "label2id", "categories", "labels", "class names", "classes")
_YAML_KEY = re.compile(
    r"^(names|id2label|label2id|categories|labels|classes|states):\s*(#.*\s*)*([-\[{]|\d+:)", re.M
)
_LITERAL = re.compile(r"""(#.*\n|\s)*(\w+\s*(:[^=\n]+)?=\s*[\[{(]|[\[{]|\(\s*["'])""")


def read_structured(text: str, suffix: str) -> dict[str, Any] | None:
    """The fields of a task's spec, or None if the text is in none of these languages."""
    if suffix == ".json":
        return _fields(_json(text))
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(text):
        return _fields(_yaml(text))
    if suffix == ".py" or _LITERAL.match(text):
        return _fields(_literal(text))
    return None


def _distinct_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Parsers keep the last of a repeated key, which would lose a class."""
    pairs = list(pairs)
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise doubt(f"The key {key!r} is there {count} times.")
    return dict(pairs)


def _json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_distinct_keys)
    except (ValueError, RecursionError) as error:
        raise doubt(f"This is not valid JSON: {error}") from error


class _Loader(yaml.BaseLoader):
    """Leaves every value as text. Others turn the classes `no`, `off` and `010` into values."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _distinct_keys(self.construct_pairs(node, deep))


def _yaml(text: str) -> object:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise doubt(f"This is not valid YAML: {' '.join(str(error).split())}") from error


def _literal(text: str) -> object:
    """Python's, or else YAML's, which covers JSON and names without quotes."""
    try:
        statements = ast.parse(text.strip()).body
        if len(statements) == 1 and (value := getattr(statements[0], "value", None)):
            if re.search(r"""["']\s*\n\s*["']""", text):  # Python would join the two into one
                raise doubt("A comma is missing between two names.")
            return ast.literal_eval(value)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        pass
    if text.strip().endswith(("]", "}")) and text.strip().startswith(("[", "{")):
        return _yaml(text)
    raise doubt("This begins like a list in Python or JSON, but is not one whole list of names.")


def _fields(found: object) -> dict[str, Any]:
    if not isinstance(found, dict):
        return {"classes": _classes(found)}
    if "states" in found or "objects" in found or isinstance(found.get("classes"), list):
        spec = {name: value for name, value in found.items() if name != "id"}
        return spec | ({"classes": _classes(spec["classes"])} if "classes" in spec else {})
    by_key = {plain(str(key)): value for key, value in found.items()}
    holders = (by_key[key] for key in _KEYS if isinstance(by_key.get(key), list | dict))
    classes = _classes(next(holders, found))
    if str(count := found.get("nc", len(classes))) != str(len(classes)):
        raise doubt(f"It says 'nc: {count}', but has {len(classes)} names.")
    return {"classes": classes}


def _classes(found: object) -> list[Any]:
    if isinstance(found, dict):
        found = _in_numbered_order(found)
    if not isinstance(found, list | tuple):
        raise doubt('This is not a list of classes, such as ["cat", "dog"].')
    if found and all(isinstance(name, str) and re.fullmatch(r"LABEL_\d+", name) for name in found):
        raise doubt(f"{found[0]} is a placeholder. Give names that say what the images show.")
    return [_class(each) for each in found]


def _in_numbered_order(mapping: dict[Any, Any]) -> list[Any]:
    for pairs in (list(mapping.items()), [(number, name) for name, number in mapping.items()]):
        if all(isinstance(n, int | str) and str(n).isdecimal() for n, _ in pairs):
            return [name for _, name in sorted(pairs, key=lambda pair: int(pair[0]))]
    keys = ", ".join(repr(key) for key in list(mapping)[:5])
    raise doubt(f"It is not clear where the classes are among {keys}. List them under 'classes'.")


def _class(found: object) -> object:
    if isinstance(found, dict) and isinstance(found.get("id"), int):  # COCO's numbering
        found = found.get("name")
    return cleaned(found).strip() if isinstance(found, str) else found
