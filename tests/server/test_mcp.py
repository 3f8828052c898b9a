"""`memspool mcp`, as the official client sees it."""

import asyncio
import json
import os
import sys
from importlib.metadata import version

import pytest
from mcp import ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client


@pytest.mark.parametrize("sdk", ["1.", pytest.param("2.", marks=pytest.mark.newest)])
def test_the_official_client_lists_and_calls_one_users_tools(home, tmp_path, sdk):
    if not version("mcp").startswith(sdk):
        pytest.skip(
            f"needs the MCP SDK {sdk}x; the extra `test` and scripts/check-newest have one each"
        )
    client = home.client()
    client.session("one", "ada").sync_turn("My locker code is 4471.", "Noted.")
    client.session("two", "bob").sync_turn("My locker is the green one, 4471.", "Noted.")

    async def talk(session):
        async def call(name, failed=False, **arguments):
            result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            assert result["isError"] is failed, result
            return json.loads(result["content"][0]["text"])

        assert "not recorded" in (await session.initialize()).instructions
        tools = (await session.list_tools()).model_dump(by_alias=True)["tools"]
        assert {tool["name"]: tool["inputSchema"] for tool in tools} == {
            tool["name"]: tool["parameters"] for tool in client.tools(history=True)
        }
        hints = {tool["name"]: tool["annotations"] for tool in tools}
        assert [name for name in hints if hints[name]["readOnlyHint"]] == ["memspool_search"]
        assert hints["memspool_forget"]["destructiveHint"] is True

        await call("fact_store", action="ADD", content="Ada drinks чай")
        assert "чай" in str(await call("fact_store", action="list"))
        assert "needs content" in (await call("fact_store", True, action="add"))["error"]
        assert "no tool" in (await call("nothing", True))["error"]

        malformed = {"name": "memspool_search", "arguments": "code 4471"}
        request = types.Request[dict, str](method="tools/call", params=malformed)
        with pytest.raises(Exception, match="Invalid"):
            await session.send_request(request, types.CallToolResult)

        found = str(await call("memspool_search", query="locker"))
        assert "code is 4471" in found
        assert "green" not in found
        preview = await call("memspool_forget", text="4471")
        assert (preview["status"], len(client.sessions("ada"))) == ("preview", 1)
        assert "green" not in str(preview)
        await call("memspool_forget", True, text="4471", confirmation="made up")
        await call("memspool_forget", text="4471", confirmation=preview["confirmation"])

    async def connect():
        arguments = ["-m", "memspool", "mcp", "--home", str(home.path), "--user", "ada"]
        program = StdioServerParameters(command=sys.executable, args=arguments, env={**os.environ})
        with (tmp_path / "log").open("w") as log:
            async with stdio_client(program, log) as streams, ClientSession(*streams) as session:
                await talk(session)

    asyncio.run(connect())
    assert "чай" not in str(client.session("s", "bob").call_tool("fact_store", {"action": "list"}))
    assert [len(client.sessions(user)) for user in ("ada", "bob")] == [0, 1]
    assert "4471" not in (tmp_path / "log").read_text()
