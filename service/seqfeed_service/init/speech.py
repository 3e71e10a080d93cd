"""Chooses the fields for speech: the audio, where its paths start, and the transcript."""

import os
import posixpath
from contextlib import suppress

from seqfeed.errors import JobError
from seqfeed_service.files.listing import look_up
from seqfeed_service.files.remote import is_url, without_query
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.init.draft import Line, Location, Table
from seqfeed_service.init.guess import Guess, Kind, TokenizerChoice, column_key
from seqfeed_service.init.sample import Column, Sample

WHISPER_AUDIO = "input_features"
_TRANSCRIPTS = ["text", "transcript", "transcription", "sentence", "txt", "normalized_text"]
_TRANSCRIPTS += ["tgt_text", "wrd", "words", "json_text", "raw_text", "caption"]
_TIMES = {
    "offset": ("offset", "start", "start_time", "start_sec", "begin", "begin_time"),
    "end": ("end", "end_time", "end_sec", "stop", "stop_time"),
    "duration": ("duration", "length"),
}
_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio")
_FOLDERS_UP_MAX = 4
_PATHS_TRIED = 5
_WHISPER_START = "<|startoftranscript|>"
_ENGLISH_WHISPER_EOS = 50256


def guess_speech(
    sample: Sample, tokenizer: TokenizerChoice, path: str, is_kaldi: bool
) -> Guess | None:
    """`path` is the sampled manifest's, or the Kaldi folder's."""
    # Beside the audio itself, a table may have the path that it once had.
    columns = sorted(sample.holding("audio"), key=lambda each: isinstance(each.values[0], str))
    audio = sample.named(("audio",), "audio") or next(iter(columns), None)
    features = sample.named(("feats",), "text") if is_kaldi else None
    if not (sound := audio or features):
        return None
    is_whisper = bool(audio) and tokenizer.loaded.token_id(_WHISPER_START) is not None
    name = WHISPER_AUDIO if is_whisper else "audio" if audio else "feats"
    keys = ({"type": Line("audio")} if audio else {}) | column_key(name, sound)
    keys |= _root(sound, path if is_kaldi else posixpath.dirname(without_query(path)))
    guess = Guess(Kind.SPEECH, {name: keys}, [sound])
    if not isinstance(sound.values[0], Excerpt):
        _cut_out_clips(sample, keys, guess)
    texts = [each for each in sample.holding("text") if each is not features and not is_kaldi]
    text = sample.named(_TRANSCRIPTS, "text", "numeral")
    if not text and (text := next((each for each in texts if each.is_prose), None)):
        guess.assumed.append(f"The column {text.name!r} is taken for the transcript.")
    if text:
        text_name = "labels" if is_whisper else "text"
        guess.fields[text_name] = tokenizer.for_text(text_name, text)
        guess.fields[text_name] |= _whisper_prefix(tokenizer) if is_whisper else {}
        guess.used.append(text)
    else:
        guess.assumed.append("No column looks like a transcript, so the batches hold audio alone.")
    return guess


def _cut_out_clips(sample: Sample, keys: Table, guess: Guess) -> None:
    times = {key: sample.named(names, "number", "numeral") for key, names in _TIMES.items()}
    if not (start := times["offset"]):
        return
    keys["offset"] = Line(start.name).assuming(
        f"The column {start.name!r} is taken for the second at which a clip starts in its file. If "
        "the files are the clips already, set offset = false, and remove any end or duration."
    )
    guess.used.append(start)
    key = "end" if times["end"] else "duration"
    if stop := times[key]:
        keys[key] = Line(stop.name)
        guess.used.append(stop)


def _root(sound: Column, folder: str) -> Table:
    """Find the folder from which the first few relative paths lead to files."""
    paths = [path for path in map(_path_in, sound.values[:_PATHS_TRIED]) if path]
    if sound.holds != "audio":  # Features are named as in `raw.ark:17`.
        paths = [path.rpartition(":")[0] or path for path in paths]
    relative = [path for path in paths if not (is_url(path) or os.path.isabs(path))]
    above = [folder.rsplit("/", up)[0] for up in range(1, _FOLDERS_UP_MAX + 1)]
    roots = [folder, *(f"{folder}/{name}" for name in _USUAL_FOLDERS)]
    roots += [] if is_url(folder) else [*filter(None, above), os.getcwd()]
    for root in roots:
        for path in relative:
            with suppress(JobError):
                look_up(f"{root}/{path}")
                said = f"Paths such as {path!r} are taken to start here, where that file is."
                return {} if root == folder else {"root": Line(Location(root)).assuming(said)}
    return {}


def _path_in(value: object) -> str | None:
    if isinstance(value, Excerpt):
        return None if value.is_beside or value.folder else value.path
    if isinstance(value, dict) and value.get("bytes") is None:
        value = value.get("path")
    return value if isinstance(value, str) and "\0" not in value else None


def _whisper_prefix(tokenizer: TokenizerChoice) -> Table:
    if tokenizer.eos == _ENGLISH_WHISPER_EOS:
        return {"prefix": Line([_WHISPER_START, "<|notimestamps|>"])}
    tokens = [_WHISPER_START, "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return {
        "prefix": Line(tokens).assuming("The speech is taken for English; if not, change <|en|>.")
    }
