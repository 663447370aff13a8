import asyncio
from contextlib import closing

from tertulia.cluster.signals import SharedSignals
from tertulia.runtime.signals import LOOK
from tertulia.store.database import Database


def token(text, draft="1", first=False):
    return {"type": "token", "text": text, "draft": draft, "first": first}


def test_signals_cross_at_any_size_and_after_a_restart_with_no_holed_draft(postgres):
    async def exchange(database):
        worker, front_end = SharedSignals(database, hears=False), SharedSignals(database, hears=True)
        with front_end.listen("chat") as heard:
            await asyncio.gather(worker.open(), front_end.open())
            assert await heard.next() == LOOK  # it is listening, and has its listeners look in the store
            sent = [token("\0é\U0001f600'", first=True), token("x" * 100_000), token("same"), token("same")]
            for signal in (*sent[:2], token("of an attempt that was taken over", draft="0"), *sent[2:]):
                worker.publish("chat", signal)
            assert await heard.next() == token("".join(signal["text"] for signal in sent), first=True)

            await asyncio.to_thread(postgres.control, "restart")
            assert await heard.next() == LOOK
            worker.publish("chat", token("lost with the connection"))
            assert await heard.next() == LOOK
            worker.publish("chat", token("after the hole"))
            worker.stored("chat", (7, {"type": "done", "text": "It stays in the store."}))
            assert await heard.next() == {"type": "stored", "events": [], "until": 7, "ended": True}
        await asyncio.gather(worker.close(), front_end.close())

    with closing(Database(postgres.new_database())) as database:
        asyncio.run(exchange(database))
