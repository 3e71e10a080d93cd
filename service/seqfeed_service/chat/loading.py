"""Finds and compiles a chat field's templates, and refuses those that cannot serve it."""

from seqfeed.errors import JobError
from seqfeed_service.chat.template import Template
from seqfeed_service.files.streams import open_stream
from seqfeed_service.job.chat import PLAIN
from seqfeed_service.job.schema import Field
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.util.hashing import fingerprint_of

_CHARACTERS_MAX = 1 << 20


def load_templates(
    name: str, field: Field, tokenizer: Tokenizer
) -> tuple[dict[str, Template], bytes]:
    """Return the templates by name, and a fingerprint of them and of the tokens that they write.

    There is one called "default", unless the field is plain and there are none.
    """
    if not tokenizer.has_offsets or not (field.template == PLAIN or tokenizer.takes_markup):
        otherwise = ', or set template = "plain"' * tokenizer.has_offsets
        raise JobError(
            f"field {name!r}: {field.tokenizer} cannot tokenize a chat template's text; name the "
            f"model's tokenizer.json{otherwise}"
        )
    try:
        sources = _sources(field, tokenizer)
        templates = {key: _compiled(source, tokenizer) for key, source in sources.items()}
    except ValueError as fault:
        raise unusable(name, field, str(fault)) from None
    if field.template != PLAIN and "default" not in templates:
        raise JobError(
            f"field {name!r}: {field.tokenizer} has no chat template, as is usual for a base "
            'model; set template to a Jinja file, or to "plain"'
        )
    used = set[str]().union(*(each.names for each in templates.values()))
    tokens = {key: text for key, text in tokenizer.named_tokens.items() if key in used}
    return templates, fingerprint_of(sources, tokens)


def unusable(name: str, field: Field, why: str) -> JobError:
    whose = field.template or f"the chat template of {field.tokenizer}"
    return JobError(f"field {name!r}: {whose} cannot be used: {why}")


def _sources(field: Field, tokenizer: Tokenizer) -> dict[str, str]:
    if field.template_file:
        with open_stream(field.template_file) as file:  # A character has four bytes at most.
            return {"default": file.read(4 * _CHARACTERS_MAX + 4).decode("utf-8-sig")}
    found = {} if field.template == PLAIN else tokenizer.chat_templates()
    return {name: found[name] for name in ("default", "tool_use") if name in found}


def _compiled(source: str, tokenizer: Tokenizer) -> Template:
    if len(source) > _CHARACTERS_MAX:
        raise ValueError(f"it has over {_CHARACTERS_MAX:,} characters, which is the limit")
    template = Template(source, tokenizer.named_tokens)
    if "messages" not in template.names:
        raise ValueError("it never uses `messages`, so it is no chat template")
    if "eos_token" in template.names and "eos_token" not in tokenizer.named_tokens:
        raise ValueError("it writes eos_token, which the tokenizer does not name")
    return template
