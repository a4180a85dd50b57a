"""A server's name holds none of its secrets."""

from types import SimpleNamespace

from calltape.tracer.capture.mcp import server_names


def test_a_secret_that_looks_like_a_package_does_not_name_the_server():
    server = SimpleNamespace(command="shop", args=["--token", "mcp_hunter2", "--password", "myserver1"], env=None)
    assert server_names.name_of(server) == "stdio:shop"
