"""Hosts that have only IPv6, and names that stand for either family."""

import sys
from contextlib import ExitStack
from itertools import islice

import pytest

import seqfeed
from seqfeed.net.address import host_and_port, is_loopback, normalize
from support.far_trainer import digests, far_trainer
from support.jobs import pairs_job, reference
from support.namespaces import Host, needs_namespaces, new_host
from support.network import new_key
from support.processes import SEQFEED, running

NAMES = """\
fd77::1 six
10.77.0.1 both
fd77::1 both
"""
SCRAPE = (
    "import sys, urllib.request as r; "
    "print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())"
)


class NamingHost(Host):
    """Its commands see a hosts file of the test's own."""

    def __init__(self, host, names):
        super().__init__(host.pid)
        self._names = names

    def command(self, *arguments):
        mount = 'mount --bind "$0" /etc/hosts && exec "$@"'
        return super().command("unshare", "--mount", "sh", "-c", mount, self._names, *arguments)


@pytest.fixture
def hosts(tmp_path):
    """Two on one cable, with no IPv4 address at all."""
    (names := tmp_path / "hosts").write_text(NAMES)
    with new_host() as centre, new_host() as other:
        centre.ip(f"link add eth0 type veth peer name eth0 netns {other.pid}")
        for number, host in enumerate((centre, other), 1):
            host.ip("address del 127.0.0.1/8 dev lo")
            host.ip("link set eth0 addrgenmode none up")
            for prefix in ("fd77", "fe80"):
                host.ip(f"address add {prefix}::{number}/64 dev eth0 nodad")
        yield NamingHost(centre, names), NamingHost(other, names)


def check_stream(tmp_path, hosts, bind, address):
    job, key = pairs_job(tmp_path), new_key(tmp_path / "key")
    serve = ["serve", job, "--bind", bind, "--workers", 1, "--key-file", key]
    with ExitStack() as stack:
        service = stack.enter_context(running(hosts[0].command(*SEQFEED, *serve)))
        assert service.address
        status = ["status", address, "--timeout", 20, "--key-file"]
        assert "stream train" in hosts[1].run(*SEQFEED, *status, key).stdout
        refused = hosts[1].run(*SEQFEED, *status, new_key(tmp_path / "other"))
        assert "has another key" in refused.stderr
        trainer = stack.enter_context(far_trainer(hosts[1], address, key))
        assert trainer.read(10) == list(islice(digests(stack.enter_context(reference(job))), 10))


@pytest.mark.slow
@needs_namespaces
@pytest.mark.parametrize(
    ("bind", "address"),
    [
        ("[::]:5555", "six:5555"),
        ("six:5555", "[fd77::1]:5555"),
        ("both:5555", "both:5555"),
        ("eth0:5555", "six:5555"),
        ("[fe80::1%eth0]:5555", "[fe80::1%eth0]:5555"),
    ],
)
def test_hosts_with_only_ipv6(tmp_path, hosts, bind, address):
    check_stream(tmp_path, hosts, bind, address)


@pytest.mark.slow
@needs_namespaces
@pytest.mark.parametrize("bind", ["0.0.0.0:5555", "[fd77::1]:5555"])
def test_a_name_with_both_families_leads_to_the_one_that_listens(tmp_path, hosts, bind):
    for number, host in enumerate(hosts, 1):
        host.ip(f"address add 10.77.0.{number}/24 dev eth0")
    hosts[0].ip("address add 127.0.0.1/8 dev lo")
    check_stream(tmp_path, hosts, bind, "both:5555")


@pytest.mark.slow
@needs_namespaces
def test_own_workers_reach_a_wildcard_where_loopback_has_no_ipv6(tmp_path):
    with new_host() as host:
        host.ip("address del ::1/128 dev lo")
        serve = ["serve", pairs_job(tmp_path), "--bind", "[::]:0", "--workers", 1, "--insecure"]
        with running(host.command(*SEQFEED, *serve)) as service:
            service.wait_for_log("is ready")


@pytest.mark.slow
@needs_namespaces
def test_the_default_address_and_metrics_with_only_ipv6(tmp_path, hosts):
    serve = ["serve", pairs_job(tmp_path), "--workers", 1, "--metrics", "[::1]:0"]
    with running(hosts[0].command(*SEQFEED, *serve)) as service:
        assert service.address == "tcp://[::1]:5555"
        assert hosts[0].run(*SEQFEED, "status", "--wait").returncode == 0
        url = service.wait_for_log(r"metrics at (\S+)")[1]
        assert "seqfeed_ready" in hosts[0].run(sys.executable, "-c", SCRAPE, url).stdout


def test_an_address_may_name_its_link():
    address = normalize("[fe80::1%eth0]:5555")
    assert host_and_port(address) == ("fe80::1%eth0", 5555)
    assert not is_loopback(address)
    assert is_loopback(normalize("[::1]:5555"))


@pytest.mark.parametrize("address", ["::1:5555", "tcp://[::1]", "[abc]:5555", "[1::2::3]:5555"])
def test_a_mistaken_ipv6_address_is_shown_the_right_form(address):
    with pytest.raises(seqfeed.Error, match=r"tcp://\[IPV6\]:PORT"):
        normalize(address)
