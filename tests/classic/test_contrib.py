import pytest
from autogen.agentchat.contrib.capabilities.vision_capability import VisionCapability
from autogen.agentchat.contrib.math_user_proxy_agent import MathUserProxyAgent
from PIL import Image
from support import proxy, said


@pytest.mark.parametrize("style", [{}, {"message": MathUserProxyAgent.message_generator}])
def test_the_maths_proxy_runs_code_until_the_answer_is_boxed(agent, call, style):
    solver = agent("solver", "Perhaps \\boxed{40}.\n```python\nprint(6 * 7)\n```", "Hm.", "So \\boxed{42}.")
    maths = MathUserProxyAgent(code_execution_config={"sandbox": False})
    opening, _, output, _, prod, answer = said(call(maths.initiate_chat, solver, problem="6 times 7?", **style))
    assert (opening.endswith("6 times 7?"), "42" in output, prod, answer) == (
        True,
        True,
        maths.DEFAULT_REPLY,
        "So \\boxed{42}.",
    )


def test_a_blind_model_reads_captions_of_the_owners_images_only(server, agent, call):
    for name in ("mine.png", "private.png"):
        Image.new("RGB", (2, 3)).save(name)
    blind = agent("blind")
    VisionCapability(server.model("eyes", "a black square")).add_to_agent(blind)
    other = agent("other", "Also <img private.png>")
    call(other.initiate_chat, blind, message="See <img mine.png>!", max_turns=2)
    assert "See [An image: a black square]!" in server.prompt("blind") and "not attached" in server.prompt("blind")
    assert len(server.asked("eyes")) == 1


def test_a_caption_function(server, agent):
    Image.new("RGB", (2, 3)).save("a.png")
    blind = agent("blind")
    VisionCapability(None, custom_caption_func=lambda url, picture, client: str(picture.size)).add_to_agent(blind)
    proxy().initiate_chat(blind, message="<img a.png>", max_turns=1)
    assert server.prompt("blind").endswith("[An image: (2, 3)]")
