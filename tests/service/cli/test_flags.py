"""The flags of `serve` and `worker` that hand over to other parts."""

import urllib.request

import seqfeed
from seqfeed_service.cache.folder import size_limit
from support.jobs import pairs_job
from support.processes import SEQFEED, run_seqfeed, running, serving, wait_until


def test_metrics_follow_the_running_service(tmp_path):
    with serving(pairs_job(tmp_path), workers=1, flags=["--metrics", "127.0.0.1:0"]) as service:
        url = service.wait_for_log(r"metrics at (\S+)")[1]

        def scrape():
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                return reply.read().decode()

        assert 'seqfeed_readers{stream="train"} 0.0' in scrape()
        with seqfeed.connect(service.address):
            wait_until(lambda: 'seqfeed_readers{stream="train"} 1.0' in scrape())
        service.process.terminate()
        assert service.process.wait(30) == 0


def test_metrics_beyond_loopback_need_a_key_too(tmp_path):
    ran = run_seqfeed("serve", tmp_path / "absent.toml", "--metrics", "0.0.0.0:0")
    assert ran.returncode == 1
    assert "can be reached from other machines" in ran.stderr


def test_cache_size_limits_each_commands_own_cache(tmp_path):
    near, far = tmp_path / "near", tmp_path / "far"
    flags = ["--cache", near, "--cache-size", "2GiB"]
    with serving(pairs_job(tmp_path), workers=0, flags=flags) as service:
        command = ["worker", service.address, "--workers", 1, "--cache", far, "--cache-size", "5MB"]
        with running([*SEQFEED, *command]) as host:
            host.wait_for_log("running")
    assert (size_limit(near), size_limit(far)) == (2 << 30, 5_000_000)
