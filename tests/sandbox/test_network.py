import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tertulia.addresses import is_public
from tertulia.sandbox.scripts import execute_code


def test_the_address_policy():
    private = (
        "127.0.0.1 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1 "
        "255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 "
        "2002:7f00:1:: 2001::1"
    )
    assert not [address for address in private.split() if is_public(address)]
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34"]))


@settings(derandomize=True, database=None)
@given(st.ip_addresses(v=4))
def test_wrapping_an_address_changes_nothing(ip):
    assert is_public(f"::ffff:{ip}") == is_public(f"64:ff9b::{ip}") == is_public(str(ip))


CLIENT = """
import http.client, os, urllib.request
from concurrent.futures import ThreadPoolExecutor
def post(size):
    return len(urllib.request.urlopen('http://{0}/', b'x' * size).read())
print(post(3_000_000), sum(ThreadPoolExecutor(70).map(post, [1] * 70)))
tunnel = http.client.HTTPConnection(os.environ['https_proxy'].removeprefix('http://'))
tunnel.set_tunnel('{0}')
tunnel.request('GET', '/?a=b')
print(tunnel.getresponse().read())
""".format


def test_an_address_judged_public_is_reached_plainly_and_by_tunnel(backend, serve, monkeypatch):
    monkeypatch.setattr("tertulia.addresses.is_public", lambda address: address == "127.0.0.2")
    site = serve({"/?a=b": b"page"}, host="127.0.0.2")
    site.socket.listen(128)
    assert execute_code(CLIENT(site.address))[:2] == (0, "3000000 70\nb'page'\n")


@pytest.mark.parametrize("host", ["localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_other_spellings_of_a_local_server_are_refused(serve, host):
    site = serve({"/": b"CANARY"})
    code = (
        "import os, socket\nproxy = socket.create_connection(os.environ['http_proxy'][7:].split(':'))\n"
        f"proxy.sendall(b'GET http://{host}:{site.server_port}/ HTTP/1.1\\r\\n\\r\\n'); print(proxy.recv(99))"
    )
    assert "403" in execute_code(code)[1] and site.seen == []


def test_the_programs_own_proxy_is_used_and_its_password_kept(serve, monkeypatch):
    site = serve({})
    outer = serve({f"http://{site.address}/": b"relayed"})
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:CANARY@{outer.address}")
    code = f"import os, urllib.request as u; print(os.environ, u.urlopen('http://{site.address}/').read())"
    output = execute_code(code, sandbox={"network": [site.address]})[1]
    assert "relayed" in output and "CANARY" not in output and "Proxy-Authorization: Basic" in outer.seen[0]
    # The stand-in for an outer proxy refuses CONNECT.
    output = execute_code(code.replace("http:", "https:"), sandbox={"network": [site.address]})[1]
    assert "502" in output
