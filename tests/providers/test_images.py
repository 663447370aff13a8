import base64
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from autogen.agentchat.contrib import img_utils
from autogen.agentchat.contrib.multimodal_conversable_agent import MultimodalConversableAgent
from hypothesis import given
from hypothesis import strategies as st
from support import proxy

from tertulia import ConversableAgent, GroupChat, GroupChatManager, OpenAIWrapper, Session, Team, addresses
from tertulia.errors import ModelError
from tertulia.models import images

PNG = b"\x89PNG\r\n\x1a\nprivate pixels"
URI = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


@pytest.fixture(autouse=True)
def _photo(_clean_slate):
    Path("my photo.png").write_bytes(PNG)
    Path("photo.png").write_bytes(PNG)


@pytest.fixture
def site(monkeypatch):
    """Serves the current folder. /moved redirects to the photo, under the name localhost."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            web.asked.append(self.path)
            if self.path != "/moved":
                return super().do_GET()
            self.send_response(302)
            self.send_header("location", f"http://localhost:{web.server_port}/photo.png")
            return self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(psutil, "net_if_addrs", dict)  # so that it can pass for another machine
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path.cwd())) as web:
        web.asked, web.url = [], f"http://127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, args=(0.005,), daemon=True).start()
        yield web
        web.shutdown()


def viewer(server, **settings):
    config = server.model("eyes", then="Seen.")
    return MultimodalConversableAgent("viewer", llm_config=config, human_input_mode="NEVER", **settings)


def writer(server, text):
    return ConversableAgent("writer", llm_config=server.model("writer", then=text), human_input_mode="NEVER")


def shown(server):
    contents = [message["content"] for message in server.asked("eyes")[-1]["messages"]]
    return [p["image_url"]["url"] for c in contents if isinstance(c, list) for p in c if p["type"] == "image_url"]


@pytest.mark.parametrize(
    "tag",
    ["<img photo.png>", "<img my photo.png>", '<IMG alt="a" SRC="my photo.png" />', f"<img {URI}>", "<img URL/moved>"],
)
def test_the_program_names_an_image(server, call, site, tag):
    call(proxy().initiate_chat, viewer(server), message=f"Look: {tag.replace('URL', site.url)} Well?", max_turns=1)
    assert server.requests[0]["messages"][1]["content"] == [
        {"type": "text", "text": "Look: "},
        {"type": "image_url", "image_url": {"url": URI}},
        {"type": "text", "text": " Well?"},
    ]


def test_a_typed_tag_and_a_bare_send_count_too(server, typed):
    typed.append("And <img photo.png>?")
    proxy(human_input_mode="ALWAYS").initiate_chat(viewer(server), message="Hello.", max_turns=2)
    assert shown(server) == [URI]
    proxy(max_consecutive_auto_reply=0).send("<img photo.png><img my photo.png>", viewer(server), request_reply=True)
    assert shown(server) == [URI, URI]


def test_a_group_member_sees_the_openings_image_and_not_a_models(server):
    user = proxy()
    members = [user, writer(server, "<img my photo.png>"), viewer(server)]
    manager = GroupChatManager(GroupChat(members, [], 3, speaker_selection_method="round_robin"))
    user.initiate_chat(manager, message="<img photo.png>")
    assert shown(server) == [URI]


def test_an_image_is_kept_as_it_was_when_sent(server):
    user, agent = proxy(), viewer(server)
    user.initiate_chat(agent, message="<img photo.png>", max_turns=1)
    Path("photo.png").unlink()
    user.initiate_chat(agent, False, message="And now?", max_turns=1)
    assert shown(server) == [URI]


@pytest.mark.parametrize(
    ("name", "reason"), [("nope.png", "no such file"), ("notes.png", "not a PNG"), ("big.png", "20 MB")]
)
def test_an_unusable_image_is_reported_to_both(server, name, reason):
    Path("notes.png").write_text("a password")
    with Path("big.png").open("wb") as big:
        big.truncate(images.MAX_BYTES + 1)
    with pytest.warns(UserWarning, match=f"{name} was not attached.*{reason}"):
        proxy().initiate_chat(viewer(server), message=f"<img {name}>", max_turns=1)
    assert reason in server.prompt("eyes")
    assert not shown(server)


def by_reply(server, agent, text):
    agent.initiate_chat(writer(server, text), message="Go.", max_turns=2)


def by_carryover(server, agent, text):
    chats = [{"recipient": recipient, "message": "Go.", "max_turns": 1} for recipient in (writer(server, text), agent)]
    proxy().initiate_chats(chats)


def by_nested_chat(server, agent, text):
    author, relay = writer(server, text), proxy("relay")
    relay.register_nested_chats([{"recipient": agent, "max_turns": 1}], trigger=author)
    relay.initiate_chat(author, message="Go.", max_turns=2)


def by_reply_function(server, agent, text):
    relay = proxy("relay")
    relay.register_reply(agent, lambda *_, **__: (True, text))
    relay.initiate_chat(agent, message="Go.", max_turns=2)


def by_served_user(server, agent, text):
    with Session(served=True).use():
        Team(proxy(), agent).ask(text)


@pytest.mark.parametrize("route", [by_reply, by_carryover, by_nested_chat, by_reply_function, by_served_user])
def test_others_words_read_no_file_and_fetch_no_private_address(server, site, route):
    route(server, viewer(server), f"<img {Path('photo.png').resolve()}> <img {site.url}/photo.png>")
    assert not shown(server)
    assert not site.asked
    assert all(reason in server.prompt("eyes") for reason in ("image_dirs", "not on the public internet"))


def test_others_may_name_what_is_in_the_image_dirs(server):
    Path("plots").mkdir()
    Path("plots/chart.png").write_bytes(b"GIF89a")
    Path("plots/link.png").symlink_to(Path("photo.png").resolve())
    tags = "<img plots/chart.png><img chart.png><img plots/link.png><img plots/../photo.png><img photo.png><img a\0b>"
    by_reply(server, viewer(server, image_dirs="plots"), tags)
    assert shown(server) == ["data:image/gif;base64,R0lGODlh"] * 2


def test_a_public_url_is_fetched_but_not_its_redirect_to_a_private_one(server, site, monkeypatch):
    verdicts = iter([True, True])  # the test's own site stands in for a public one, twice
    monkeypatch.setattr(addresses, "is_public", lambda address: next(verdicts, False))
    by_reply(server, viewer(server), f"<img {site.url}/photo.png> <img {site.url}/moved>")
    assert shown(server) == [URI]
    assert site.asked == ["/photo.png", "/moved"]


def test_this_machines_own_public_address_is_not_fetched_from(site, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": [SimpleNamespace(address="127.0.0.1")]})
    with pytest.raises(images.UnusableImage, match="not on the public internet"):
        images.load(f"{site.url}/photo.png", public_only=True)
    assert site.asked == []


def test_a_host_whose_first_address_is_dead_is_reached_by_the_next(site, monkeypatch):
    def connect(address, *rest):
        if address[0] == "dead":
            raise ConnectionRefusedError
        connection = socket.socket()
        connection.connect(address)
        return connection

    found = [(0, 0, 0, "", (address, 0)) for address in ("dead", "127.0.0.1")]
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    monkeypatch.setattr(socket, "create_connection", connect)
    assert images.load(f"{site.url}/photo.png", public_only=True) == URI


def test_html_that_is_only_talked_about_stays_as_it_is(server):
    page = '```html\n<img src="logo.png" alt="Logo">\n```'
    by_reply(server, viewer(server), page)
    assert server.asked("eyes")[-1]["messages"][-1]["content"] == page


def test_a_provider_that_fetches_nothing_is_sent_the_image(serve, site, monkeypatch):
    api = serve("ollama")
    client = OpenAIWrapper(**api.model("Seen."))
    messages = [{"role": "user", "content": [images.image_part(f"{site.url}/photo.png")]}]
    with pytest.raises(ModelError, match="not on the public internet"):
        client.create(messages=messages)
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    client.create(messages=messages)
    assert api.requests[0]["messages"][0]["images"] == [URI.partition(",")[2]]


def test_classic_helpers():
    from PIL import Image

    Image.new("RGB", (3, 2)).save("real.jpg")
    assert img_utils.get_pil_image(img_utils.pil_to_data_uri(img_utils.get_pil_image("real.jpg"))).size == (3, 2)
    assert img_utils.convert_base64_to_data_uri(img_utils.get_image_data("photo.png")) == URI
    assert img_utils.gpt4v_formatter("<img photo.png>") == [images.image_part(URI)]
    assert img_utils.extract_img_paths("See a/b.PNG, and <img c.jpg>.") == ["a/b.PNG", "c.jpg"]


@given(st.lists(st.sampled_from(["<img ", "<img", ">", "<", "src=", '"', " ", "a", "\n"])).map("".join))
def test_text_whose_tags_are_left_alone_is_unchanged(text):
    def keep(tag):
        assert images.source_of(tag) in tag[0]
        return tag[0]

    assert images.split(text, keep) == [{"type": "text", "text": text}] * bool(text.strip())


def test_classic_helpers_take_bare_base64():
    from PIL import Image

    noise = Image.frombytes("RGB", (40, 40), bytes(number * number % 251 for number in range(4800)))
    assert images.get_pil_image(images.get_image_data(noise)).tobytes() == noise.tobytes()
