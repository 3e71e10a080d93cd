"""The files through which bundles pass on one machine, and a reader that cannot reach them."""

import os

import numpy as np
import pytest

from seqfeed.net import shared_memory
from seqfeed.net.protocol import Delivery, Open, ReaderSpec
from seqfeed.net.reader import Reader
from seqfeed_service.coordinator.memory_files import MemoryFiles
from seqfeed_service.protocol.tasks import BuildTask, Built

FRAMES = [b"head", bytes(range(256)) * 40, b"tail"]


@pytest.fixture
def files():
    files = MemoryFiles(spare_bytes_max=100_000)
    yield files
    files.close()


@pytest.fixture
def read():
    return shared_memory.Receiver().read


def lend(files, number):
    return files.lend(BuildTask(1, number, "s", None, 1, 1, b"", 0, 1, [0]), now_s=0)


def take_back(files, number, places):
    return files.take_back(Built(1, number, 0, b"", [], [], places=places))


def build(files, number, frames=FRAMES):
    file = lend(files, number)
    return file, take_back(files, number, shared_memory.write(file, frames))


def test_a_reader_gets_its_own_frames_and_cannot_write_to_them(files, read):
    _, frames = build(files, 1)
    own = read(files.reference_to(frames[1:]))
    assert list(map(bytes, own)) == FRAMES[1:]
    assert all(frame.readonly for frame in own)


def test_a_file_is_used_again_only_when_no_one_has_it(files, read):
    file, frames = build(files, 1)
    reference = files.reference_to(frames)
    assert lend(files, 2).name != file.name
    kept = np.frombuffer(read(reference)[1], np.uint8)[:]
    del frames
    assert lend(files, 3).name != file.name
    assert bytes(kept) == FRAMES[1]
    del kept
    again, frames = build(files, 4, [b"longer" * 9000])
    assert again.name == file.name
    assert bytes(read(files.reference_to(frames))[0]) == b"longer" * 9000
    assert read(reference) is None


def test_a_worker_whose_task_has_moved_cannot_write_to_the_files_next_use(files):
    late = lend(files, 1)
    files.trim(tasks=(), now_s=0)
    file, frames = build(files, 2)
    assert file.name == late.name
    assert shared_memory.write(late, [b"late"]) is None
    assert take_back(files, 1, [(64, 4)]) is None
    assert list(map(bytes, frames)) == FRAMES


def test_no_other_file_is_taken_for_one_of_ours(files, tmp_path):
    file = lend(files, 1)
    (tmp_path / "own").write_bytes(file.header)
    with open(tmp_path / "own", "r+b") as own:
        assert shared_memory.write(file._replace(descriptor=own.fileno()), FRAMES) is None
    assert (tmp_path / "own").read_bytes() == file.header


def test_a_trainer_that_keeps_every_bundle_runs_out_of_no_descriptors(files, read):
    before, kept = len(os.listdir("/proc/self/fd")), []
    for number in range(300):
        _, frames = build(files, number, [number.to_bytes(2) * 20_000])
        kept.append(read(files.reference_to(frames))[0])
        files.trim(tasks=(), now_s=0)
    assert len(os.listdir("/proc/self/fd")) < before + 70
    assert [bytes(each[-2:]) for each in kept] == [number.to_bytes(2) for number in range(300)]


def test_what_holds_no_bundle_is_spare_and_has_a_limit(files):
    held = [build(files, number, [b"x", bytes(60_000)])[1] for number in range(4)]
    files.trim(tasks=(), now_s=0)
    assert files.size_bytes > 240_000 > 1000 > files.spare_bytes
    held = [frames[:1] for frames in held]  # One rank lags, and keeps the whole files.
    files.trim(tasks=(), now_s=0)
    assert files.spare_bytes > 240_000
    assert lend(files, 5) is None
    held.clear()
    files.trim(tasks=(), now_s=0)
    assert 60_000 < files.size_bytes == files.spare_bytes <= 100_000
    files.trim(tasks=(), now_s=60)
    assert files.size_bytes == 0


def test_a_reader_without_access_turns_to_the_socket():
    reader = Reader(ReaderSpec(None, 0, 1, None, None), 100, 0, 0, "here", lambda _: None)
    for session in (1, 2):
        shared = Delivery(session, 0, 0, b"", 1, b"", 0, 1, 0, False, [], shared=["somewhere"])
        reader.on_message(shared, 0)
    assert reader.take() is None
    assert [each.machine for each in reader.outbox if isinstance(each, Open)] == ["here"] * 2 + [""]
