"""Drive `--acp` with the official Agent Client Protocol client."""

import asyncio
import sys
from typing import Any, cast

from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock
from scripted_home import Home, call, scripted_home

from acp import PROTOCOL_VERSION, Client, spawn_agent_process

TURNS = [
    {"reasoning": "Need shell.", **call("run_shell_command", {"command": "touch made"})},
    {"text": "Made."},
    {"delay_s": 600},
    {"text": "Still here."},
]


def text_block(text: str) -> TextContentBlock:
    return TextContentBlock(type="text", text=text)


class Editor:
    def __init__(self) -> None:
        self.updates: list[Any] = []
        self.offered: list[str] = []

    async def session_update(self, update: Any, **_: Any) -> None:
        self.updates.append(update)

    async def request_permission(self, options: list[Any], **_: Any) -> RequestPermissionResponse:
        self.offered += [option.option_id for option in options]
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id="proceed_once"))

    def of(self, kind: str) -> list[Any]:
        return [update for update in self.updates if update.session_update == kind]

    async def hears(self, kind: str, text: str) -> None:
        while "".join(update.content.text for update in self.of(kind)) != text:
            await asyncio.sleep(0.01)


async def converse(home: Home) -> None:
    editor = Editor()
    async with spawn_agent_process(cast(Client, editor), sys.argv[1], "--acp", env=home.env) as (agent, _):
        assert (await agent.initialize(protocol_version=PROTOCOL_VERSION)).protocol_version == 1
        new = await agent.new_session(cwd=str(home.work), mcp_servers=[])
        session = new.session_id
        assert new.modes and new.modes.current_mode_id == "auto" and len(new.modes.available_modes) == 5
        await agent.set_session_mode(session_id=session, mode_id="default")

        assert (await agent.prompt(session_id=session, prompt=[text_block("one")])).stop_reason == "end_turn"
        await editor.hears("agent_message_chunk", "Made.")
        await editor.hears("agent_thought_chunk", "Need shell.")
        assert (home.work / "made").exists()
        assert set(editor.offered) == {
            "proceed_once",
            "proceed_always_project",
            "proceed_always_user",
            "cancel",
        }
        assert [(it.title, it.kind) for it in editor.of("tool_call")] == [("touch made", "execute")]
        assert editor.of("tool_call_update")[-1].status == "completed"
        assert editor.of("current_mode_update")[-1].current_mode_id == "default"

        slow = asyncio.create_task(agent.prompt(session_id=session, prompt=[text_block("two")]))
        while len(home.model.requests) < 3:
            await asyncio.sleep(0.01)
        await agent.cancel(session_id=session)
        assert (await slow).stop_reason == "cancelled"

    editor = Editor()
    async with spawn_agent_process(cast(Client, editor), sys.argv[1], "--acp", env=home.env) as (agent, _):
        await agent.initialize(protocol_version=PROTOCOL_VERSION)
        await agent.load_session(cwd=str(home.work), session_id=session, mcp_servers=[])
        await editor.hears("user_message_chunk", "onetwo")
        await agent.prompt(session_id=session, prompt=[text_block("three")])
        await editor.hears("agent_message_chunk", "Made.Still here.")
        assert "touch made" in str(home.model.requests[-1])


with scripted_home(TURNS) as scripted:
    asyncio.run(asyncio.wait_for(converse(scripted), 120))
print("acp-client: ok")
