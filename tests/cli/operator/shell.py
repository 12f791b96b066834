"""Runs the operator's commands: in this process for speed, or on a real terminal."""

import asyncio
import json
import os
import pty
import shlex
import subprocess
from contextlib import suppress

from typer.testing import CliRunner

from counterfoil_cli.main import app_of
from counterfoil_sandbox.replica import COMMAND, environment
from counterfoil_sandbox.stack import SERVICES


class Shell:
    def __init__(self, settings):
        self.settings = settings

    @classmethod
    def at(cls, endpoints):
        """An operator's, set up as for production."""
        urls = {f"{name.upper()}_URL": endpoints[name] for name in SERVICES}
        return cls(urls | {"TOKEN": endpoints["token"]})

    async def run(self, line, *more, exits=0, **settings):
        name, *arguments = shlex.split(line.removeprefix("counterfoil "))
        app = app_of(name)
        env = dict.fromkeys(os.environ) | environment(self.settings | settings)
        result = await asyncio.to_thread(
            CliRunner().invoke, app, [*arguments, *more], env=env, catch_exceptions=False
        )
        assert result.exit_code == exits, result.output
        return result

    async def objects(self, line, *more, **settings):
        result = await self.run(line, *more, "--json", **settings)
        return [json.loads(each) for each in result.stdout.splitlines()]

    async def one(self, line, *more, **settings):
        (only,) = await self.objects(line, *more, **settings)
        return only

    async def follow(self, shown, action, *more, exits=0):
        """Pastes the command that `shown` offers for the action."""
        (command,) = (each["command"] for each in shown["actions"] if each["action"] == action)
        return await self.run(command, "--reason", "Checked by phone", *more, exits=exits)

    async def on_terminal(self, line, dialogue):
        """Answers each prompt in turn, with text or an async function's. Gives code and screen."""
        ours, theirs = pty.openpty()
        env = environment(self.settings) | {"TERM": "xterm", "COLUMNS": "90"}
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        screen = b""
        with subprocess.Popen([*COMMAND, *shlex.split(line)], env=env, **streams) as process:
            os.close(theirs)
            try:
                for prompt, answer in dialogue.items():
                    while prompt.encode() not in screen:
                        screen += await asyncio.to_thread(os.read, ours, 4096)
                    typed = answer if isinstance(answer, str) else await answer()
                    os.write(ours, f"{typed}\n".encode())
                with suppress(OSError):
                    while more := await asyncio.to_thread(os.read, ours, 4096):
                        screen += more
            finally:
                os.close(ours)
        return process.returncode, screen.decode()
