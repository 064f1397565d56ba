"""`gpuwhy mcp`, driven by the protocol's official Python client."""

import json
import re
import shutil
import subprocess

import anyio
import mcp
import pytest
from conftest import BINARY, ENDLESS, FIXED, ROOT, SLOW, command, command_json, one_kernel

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def server(*flags, mode="auto"):
    return mcp.Client(mcp.StdioServerParameters(command=BINARY, args=["mcp", *flags]), mode=mode)


async def call(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert result.is_error == fails and len(content.text.encode()) <= 20_000, content.text
    return content.text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_answers_are_the_command_lines(mode):
    async with server(mode=mode) as client:
        assert "GPUs       1" in await call(client, "open", files=[SLOW])
        assert await call(client, "report", files=[SLOW], step=3) == command("report", SLOW, "--step=3").stdout
        assert await call(client, "diff", before=SLOW, after=FIXED) == command("diff", SLOW, FIXED).stdout
        assert await call(client, "explain", name="pageable") == command("explain", "pageable").stdout
        predicted = await call(client, "whatif", files=[SLOW], speedup=["host_to_device=4"])
        assert predicted.startswith(command("whatif", SLOW, "--speedup=host_to_device=4").stdout)
        query = "SELECT sum(duration_ns) AS ns FROM kernels"
        answer = json.loads(await call(client, "sql", files=[SLOW], query=query))
        assert answer["rows"] == [[command_json("sql", SLOW, query)[0]["ns"]]]
        assert json.loads(await call(client, "sql", schema=True))["columns"][:2] == ["table", "column"]
        assert "no stall samples" in json.loads(await call(client, "table", table="source", files=[SLOW]))["notes"][0]


async def test_pages_add_up_to_the_table():
    rows, offset, pages = [], 0, 0
    async with server() as client:
        while offset is not None:
            page = json.loads(await call(client, "table", table="trace", files=[SLOW], offset=offset, limit=1000))
            rows += [dict(zip(page["columns"], row, strict=True)) for row in page["rows"]]
            offset, pages = page["next_offset"], pages + 1
    assert pages > 1 and rows == command_json("stats", "trace", SLOW)


async def test_errors_name_their_cause_and_leave_it_usable(tmp_path):
    (tmp_path / "cut.json").write_text(one_kernel("k")[:10])
    async with server() as client:
        for tool, arguments, cause in [
            ("report", {"files": [str(tmp_path / "none")]}, "none"),
            ("report", {"files": [str(tmp_path / "cut.json")]}, "cut.json"),
            ("report", {"files": ["/dev/stdin"]}, "not a file or a folder"),
            ("diff", {"before": SLOW, "after": "/dev/stdin"}, "not a file or a folder"),
            ("report", {}, "`files` is missing"),
            ("report", {"files": [SLOW], "steps": 3}, "takes no `steps`"),
            ("table", {"files": [SLOW], "table": "kernel"}, "possible values"),
            ("table", {"files": [SLOW], "table": "kernels", "limit": 0}, "from 1 up"),
            ("sql", {"files": [SLOW], "query": f"VACUUM INTO '{tmp_path}/written'"}, "such as SELECT"),
            ("record", {"command": ["touch", str(tmp_path / "written")], "output": "run"}, "--allow-record"),
        ]:
            assert cause in await call(client, tool, fails=True, **arguments)
        with pytest.raises(mcp.MCPError):
            await client.call_tool("sql", {"files": [SLOW], "query": ENDLESS}, read_timeout_seconds=0.3)
        assert await call(client, "report", files=[SLOW]) == command("report", SLOW).stdout
    assert not (tmp_path / "written").exists()


async def test_a_file_is_read_once_until_it_changes(tmp_path):
    path = tmp_path / "trace.json"

    async def name():
        return json.loads(await call(client, "sql", files=[str(path)], query="SELECT name FROM kernels"))["rows"]

    async with server() as client:
        path.write_text(one_kernel("first"))
        assert await name() == [["first"]]
        # With the old size and time, only a server that kept the file gives the old name.
        shutil.copy2(path, tmp_path / "old")
        path.write_text(one_kernel("other"))
        shutil.copystat(tmp_path / "old", path)
        assert await name() == [["first"]]
        path.write_text(one_kernel("a_third"))
        assert await name() == [["a_third"]]


async def test_record_keeps_the_programs_output_out_of_the_protocol(tmp_path):
    async with server("--allow-record") as client:
        script = "seq 100000; cat; exit 3"
        text = await call(client, "record", fails=True, command=["sh", "-c", script], output=str(tmp_path / "a"))
        assert "exit status: 3" in text and "\n100000\n" in text
        assert "was stopped" in await call(client, "record", command=["sleep", "60"], output=f"{tmp_path}/b", seconds=1)


async def test_a_recorded_program_ends_with_the_server(tmp_path):
    script = f"trap 'touch {tmp_path}/ended; exit' TERM; touch {tmp_path}/began; for i in $(seq 600); do sleep .1; done"

    async def wait_for(name):
        with anyio.fail_after(30):
            while not (tmp_path / name).exists():
                await anyio.sleep(0.05)

    with subprocess.Popen([BINARY, "mcp", "--allow-record"], stdin=subprocess.PIPE, text=True) as process:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        record = {"name": "record", "arguments": {"command": ["sh", "-c", script], "output": f"{tmp_path}/run"}}
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": record},
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        await wait_for("began")
        process.kill()
    await wait_for("ended")


async def test_the_manual_has_every_tool_and_argument():
    page = (ROOT / "docs/agents.md").read_text()
    [settings] = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])["mcpServers"].values()
    async with server(*settings["args"][1:]) as client:
        assert "record" not in [tool.name for tool in (await client.list_tools()).tools]
    async with server("--allow-record") as client:
        tools = {tool.name: set(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools}
    common = {"range", "step", "from", "to", "device", "rank", "offset", "limit"}
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", page, re.MULTILINE)
    assert {name: set(re.findall(r"`(\w+)`", takes)) for name, takes in rows} == {
        name: arguments - common for name, arguments in tools.items()
    }
