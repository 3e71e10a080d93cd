"""A cache entry that is overwritten or cut short while a job runs is never served."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import pytest

import seqfeed
from seqfeed_service.batching import cut_window
from seqfeed_service.cache import cache
from seqfeed_service.cli.cache import cache as cache_command
from support.jobs import ids, pairs_job, read_epoch, reference, snapshot, snapshots
from support.processes import run_seqfeed, serving


def entries(kind):
    return list(Path(os.environ["SEQFEED_CACHE"]).glob(f"*/{kind}/*"))


def overwrite(path):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(b"\1" * (status.st_size // 2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut_short(path):
    os.truncate(path, 100)


def then_evicted(damage):
    return lambda path: (damage(path), path.unlink())


@pytest.fixture
def job(tmp_path):
    return pairs_job(tmp_path, {"a": 1000}, {"max_rows": 50, "window": 100})


@pytest.fixture
def wanted(job, tmp_path):
    with reference(job, cache=tmp_path / "other") as loader:
        return snapshots(loader, 1)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["blocks", "indexes"])
@pytest.mark.parametrize(
    "damage", [overwrite, cut_short, then_evicted(overwrite), then_evicted(cut_short), Path.unlink]
)
def test_damage_between_two_windows_changes_nothing(job, wanted, kind, damage):
    with reference(job) as loader:
        head = snapshot(next(iter(loader)))
        for path in entries(kind):
            damage(path)
        assert [head, *snapshots(loader, 1)] == wanted


@pytest.mark.parametrize("kind", ["blocks", "indexes"])
def test_damage_in_the_middle_of_a_build_changes_nothing(job, wanted, monkeypatch, kind):
    builds = []

    def damaging(work):
        def damaged(*arguments):
            result = work(*arguments)
            builds.append(work)
            for path in entries(kind) if len(builds) in (3, 8) else ():
                overwrite(path)
            return result

        return damaged

    monkeypatch.setattr(cut_window, "lay_out", damaging(cut_window.lay_out))
    with reference(job) as loader:
        assert snapshots(loader, 1) == wanted


def test_a_worker_does_not_send_what_it_made_from_a_damaged_block(job):
    with reference(job, cache=job.parent / "other") as loader:
        next(iter(loader))
        loader.set_epoch(5)
        wanted = snapshots(loader, 6)
    with serving(job, workers=1) as service, seqfeed.connect(service.address) as loader:
        next(iter(loader))
        overwrite(*entries("blocks"))
        loader.set_epoch(5)
        assert snapshots(loader, 6) == wanted


def test_a_sound_entry_under_the_name_of_another_is_not_served(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_VERIFIED_BYTES_MAX", 0)
    job = pairs_job(tmp_path, {"a": 50, "b": 50})
    wanted = list(map(snapshot, read_epoch(job)))
    shutil.copy2(*entries("blocks"))
    assert list(map(snapshot, read_epoch(job))) == wanted


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_serves_as_the_cache(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert len(ids(read_epoch(pairs_job(tmp_path)))) == 200


def test_a_url_is_refused_as_the_cache(tmp_path):
    result = run_seqfeed("peek", pairs_job(tmp_path), "--cache", "s3://bucket/cache", cwd=tmp_path)
    assert (result.returncode, "must be a folder on a disk" in result.stderr) == (1, True)
    assert not (tmp_path / "s3:").exists()


def test_pruning_a_read_only_cache_is_one_message(tmp_path, monkeypatch):
    def refuse(path, **_):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    read_epoch(pairs_job(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        with pytest.raises(seqfeed.Error, match=r"cannot remove .*Read-only file system"):
            cache_command(prune="0")
