"""Describes packed documents to transformers, and tests whether a model keeps them apart."""

from typing import Any

from seqfeed.adapters.frameworks import needs

with needs("seqfeed.hf", "torch"):
    import torch

_PROBE_LENGTH = 4  # The probe's two documents are short, since a leak then weighs most.
# Up to this share of a full leak is put down to rounding, which differs if a mixture of experts
# routes the other tokens elsewhere.
_ROUNDING = 0.02
_RECURRENT_ROUNDING = 0.001  # Beside attention, an untrained recurrent layer leaks less than that.


def flash_arguments(offsets: Any, longest: int) -> dict[str, Any]:
    """Return the arguments that tell flash attention where a padding-free row's documents start."""
    return {
        "cu_seq_lens_q": offsets,
        "cu_seq_lens_k": offsets,
        "max_length_q": longest,
        "max_length_k": longest,
    }


@torch.no_grad()  # type: ignore[untyped-decorator]
def documents_see_each_other(model: Any, device: Any, *, padding_free: bool) -> bool:
    """Return whether a document's logits change with the document before it.

    This runs the model, since no attribute of a model tells, and a list of names would miss new and
    custom ones. It leaves `model.eval()` on. With a sharded model, all ranks must call it together.
    """
    vocabulary = model.config.get_text_config().vocab_size
    # Special tokens lie at either end of a vocabulary.
    tokens = (vocabulary // 2 + torch.arange(3 * _PROBE_LENGTH, device=device)) % vocabulary
    first, other, second = tokens.split(_PROBE_LENGTH)

    def change(length: int) -> float:
        """Return how far the second half's logits move, if positions restart every `length`."""
        offsets = torch.arange(2 * _PROBE_LENGTH + 1, device=device)
        given = {"position_ids": offsets[None, :-1] % length, "use_cache": False}
        if padding_free:
            given |= flash_arguments(offsets[::length].int(), length)
        one, two = (
            model(input_ids=torch.cat([start, second])[None], **given)[0][0, -_PROBE_LENGTH:]
            for start in (first, other)
        )
        return float((one.float() - two.float()).nan_to_num().abs().mean())

    model.eval()
    share = _RECURRENT_ROUNDING if getattr(model, "_is_stateful", False) else _ROUNDING
    return change(_PROBE_LENGTH) > share * change(2 * _PROBE_LENGTH)
