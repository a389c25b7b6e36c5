"""The scripted agent's JSON-RPC connection. It behaves as the official SDK's does, without the slow imports."""

import asyncio
import itertools
import json
import sys
import traceback


class RequestError(Exception):
    def __init__(self, code, message, data=None):
        super().__init__(message)
        self.code, self.data = code, data


class Connection:
    def __init__(self, handler, observe):
        self._handler, self._observe = handler, observe
        self._ids = itertools.count()
        self._pending = {}
        self._tasks = set()

    async def send_notification(self, method, params):
        await self._send(method=method, params=params)

    async def send_request(self, method, params):
        id = next(self._ids)
        answer = self._pending[id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(id=id, method=method, params=params)
            return await answer
        except asyncio.CancelledError:
            if self._pending.pop(id, None):
                self._start(self.send_notification("$/cancel_request", {"requestId": id}))
            raise

    async def main_loop(self):
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 26)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(None), sys.stdout
        )
        self._writer = asyncio.StreamWriter(transport, protocol, None, loop)
        async for line in reader:
            message = json.loads(line)
            self._observe(message)
            if "method" in message:
                self._start(self._handle(message))
            elif (answer := self._pending.pop(message["id"], None)) and not answer.done():
                if "error" in message:
                    answer.set_exception(RequestError(**message["error"]))
                else:
                    answer.set_result(message["result"])

    def _start(self, work):
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send(self, **message):
        self._writer.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        await self._writer.drain()
        await asyncio.sleep(0)

    async def _handle(self, message):
        is_notification = "id" not in message
        try:
            reply = {"result": await self._handler(message["method"], message.get("params"), is_notification)}
        except RequestError as error:
            reply = {"error": {"code": error.code, "message": str(error), "data": error.data}}
        except Exception as fault:
            traceback.print_exc()
            reply = {"error": {"code": -32603, "message": "Internal error", "data": {"details": str(fault)}}}
        if not is_notification:
            await self._send(id=message["id"], **reply)
