"""The files beside a `tokenizer.json`, read as transformers' `PreTrainedTokenizerFast` reads them.

They name the special tokens, and may add tokens that `tokenizer.json` lacks. Such a token takes
the next free id, whatever id its file states, so the order in which they are added matters.
"""

import json
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken

ReadBeside = Callable[[str], bytes | None]  # Gives None for a file that is known not to exist.

_NAMED = [f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
# The names of cache entries cover these values, in this order.
TOKEN_KEYS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_EXTRA, _ADDITIONAL = "extra_special_tokens", "additional_special_tokens"


def apply_folder(model: Any, read_beside: ReadBeside) -> tuple[dict[str, int], dict[str, str]]:
    """Give `model` the folder's tokens.

    It returns the ids of bos, eos and pad, where it has them, and the text of each named token.
    """
    try:
        return _apply(model, read_beside)
    except (TypeError, AttributeError, KeyError) as fault:
        raise ValueError(
            "tokenizer_config.json, special_tokens_map.json or added_tokens.json beside it lists "
            f"tokens in a form that transformers does not write ({fault})"
        ) from None


def _apply(model: Any, read_beside: ReadBeside) -> tuple[dict[str, int], dict[str, str]]:
    config = _read(read_beside, "tokenizer_config.json")
    if _ADDITIONAL in config and not config.get(_EXTRA):
        config[_EXTRA] = config.pop(_ADDITIONAL)
    # Folders from before this key spread the same facts over two more files.
    is_old = "added_tokens_decoder" not in config
    token_map = _read(read_beside, "special_tokens_map.json") if is_old else {}
    named, extra = _special_tokens(config, token_map)
    if is_old:
        # transformers overlooks a role here that only the configuration gives, as a table.
        seen = [key for key in _NAMED if key in token_map or isinstance(config.get(key), str)]
        special = {str(token) for token in (*map(named.get, seen), *(extra or ())) if token}
        added = {
            int(id_): AddedToken(text, normalized=text not in special, special=text in special)
            for text, id_ in _read(read_beside, "added_tokens.json").items()
        } | model.get_added_tokens_decoder()
    else:
        added = {int(id_): _token(each) for id_, each in config["added_tokens_decoder"].items()}
    if extra is None:
        extra = [_special(each) for each in (config | token_map).get(_ADDITIONAL) or ()]
    # The library's default, "[PAD]", is saved even if the vocabulary lacks it. transformers would
    # add it, at an id that the user's model has no embedding for.
    if model.padding and model.token_to_id(model.padding["pad_token"]) is not None:
        named.setdefault("pad_token", _special(model.padding["pad_token"]))
    in_order = [named.get(key) for key in dict.fromkeys([*_NAMED, *named])]
    _add(model, [added[id_] for id_ in sorted(added)], [t for t in in_order if t], extra)
    model.encode_special_tokens = bool(config.get("split_special_tokens"))
    return _ids(model, named, read_beside), {key: str(own) for key, own in named.items() if own}


def _special_tokens(
    config: dict[str, Any], token_map: dict[str, Any]
) -> tuple[dict[str, Any], list[Any] | None]:
    """Return the tokens with a role, such as `eos_token`, and the list of others, if any."""

    def roles(table: dict[str, Any], forms: Any) -> dict[str, Any]:
        return {k: v for k, v in table.items() if k.endswith("_token") and isinstance(v, forms)}

    # The map overrides the usual roles, but not a model's own, such as `image_token`.
    own_roles = {key: text for key, text in roles(config, str).items() if key not in _NAMED}
    others = {key: value for key, value in config.items() if key not in own_roles}
    extra = None
    for listed in (config.get(_EXTRA), token_map.get(_EXTRA)):
        if isinstance(listed, dict):
            own_roles, extra = own_roles | listed, None
        elif listed is not None:
            extra = [*(extra or ()), *map(_special, listed)]
    named = roles(others | token_map, str | dict | None) | own_roles
    return {key: _special(value) if value else None for key, value in named.items()}, extra


def _add(model: Any, added: list[Any], named: list[Any], extra: list[Any]) -> None:
    own = {str(token): token for token in model.get_added_tokens_decoder().values()}
    roles = set(map(str, named))
    for token in added:
        if str(token) in roles:
            token.special = True
    known = own.keys() | set(map(str, added))
    tokens = added + [token for token in named + extra if str(token) not in known]
    # Adding is slow for the thousands that some tokenizers have, and nearly all are there already.
    model.add_tokens([token for token in tokens if repr(token) != repr(own.get(str(token)))])


def _ids(model: Any, named: dict[str, Any], read_beside: ReadBeside) -> dict[str, int]:
    kinds = ("bos", "eos", "pad")
    tokens = {kind: token for kind in kinds if (token := named.get(f"{kind}_token"))}
    ids = {kind: model.token_to_id(str(token)) for kind, token in tokens.items()}
    # Some folders, such as GPT-2's, name theirs only in the model's own configuration.
    numbered = _read(read_beside, "config.json") if len(ids) < len(kinds) else {}
    for kind in kinds:
        id_ = numbered.get(f"{kind}_token_id")
        id_ = id_[0] if isinstance(id_, list) and id_ else id_
        if isinstance(id_, int | float) and id_ >= 0 and id_ % 1 == 0:
            ids.setdefault(kind, int(id_))
    return ids


def _token(saved: dict[str, Any]) -> Any:
    return AddedToken(**{key: saved[key] for key in TOKEN_KEYS if key in saved})


def _special(saved: str | dict[str, Any]) -> Any:
    return _token(({"content": saved} if isinstance(saved, str) else saved) | {"special": True})


def _read(read_beside: ReadBeside, name: str) -> dict[str, Any]:
    content = read_beside(name)
    try:
        table = json.loads(content or "{}")
    except ValueError as fault:
        raise ValueError(f"{name} beside it is not JSON ({fault})") from None
    if not isinstance(table, dict):
        raise ValueError(f"{name} beside it is not a JSON object")
    return table
