"""Plays cases on whichever `autogen` this interpreter has: `play.py CASES.json OUTCOMES.json`."""

import contextlib
import io
import json
import logging
import sys
import warnings
from pathlib import Path

from stage import Stage

import autogen

TOOLS = ("add", "note", "fail")
EXECUTOR = "_Group_Tool_Executor"


def add(n: int) -> int:
    """Add one."""
    return n + 1


def fail() -> str:
    """Fail."""
    raise RuntimeError("broken")


def play_group(stage: Stage, case: dict) -> dict:
    mode = "ALWAYS" if case["person"] else "NEVER"
    agents = {"user": autogen.UserProxyAgent("user", None, None, mode, None, False, default_auto_reply="<user nods>")}
    for name in case["scripts"]:
        limit = case["limits"].get(name)
        agents[name] = autogen.AssistantAgent(name, f"Be {name}.", stage.config(name), max_consecutive_auto_reply=limit)
        agents[name].register_for_llm(description="Add one.")(add)
    agents[case["runner"]].register_for_execution()(add)

    def by_function(last: object, group: object) -> object:
        if group.messages[-1].get("tool_calls"):
            return agents[case["runner"]]
        return [*group.agents, *group.agents, "round_robin", None][stage.draw(2 * len(group.agents) + 2)]

    settings = {"max_round": case["rounds"], "send_introductions": case["introductions"]}
    settings["speaker_selection_method"] = by_function if case["method"] == "function" else case["method"]
    if graph := case.get("graph"):
        edges = {agents[name]: [agents[other] for other in others] for name, others in graph.items()}
        settings |= {"allowed_or_disallowed_speaker_transitions": edges, "speaker_transitions_type": "allowed"}
    repeat = case.get("repeat")
    settings["allow_repeat_speaker"] = [agents[name] for name in repeat] if isinstance(repeat, list) else repeat
    group = autogen.GroupChat(agents=[agents[name] for name in case["members"]], messages=[], **settings)
    manager = autogen.GroupChatManager(group, llm_config=stage.config("chair"))

    result = agents["user"].initiate_chat(manager, message="<the task>")
    is_settled = not group.messages[-1].get("tool_calls") and group.messages[-1]["role"] != "tool"
    if case["second_chat"] == "resumed" and "user" in case["members"] and is_settled:
        author, message = manager.resume(manager.messages_to_string(group.messages))
        result = author.initiate_chat(manager, message=message, clear_history=False)
    elif case["second_chat"] in ("cleared", "kept") and is_settled:
        result = agents["user"].initiate_chat(manager, message="<more>", clear_history=case["second_chat"] == "cleared")
    history = comparable(result.chat_history)
    if case["second_chat"] == "resumed":  # AutoGen 0.2.40 loads an agent's own earlier messages as another's
        history = [entry | {"role": None} for entry in history]
    return {"messages": comparable(group.messages), "history": history}


def play_pattern(stage: Stage, case: dict) -> dict:
    from autogen.agentchat import group as ag2
    from autogen.agentchat import initiate_group_chat
    from autogen.agentchat.group import patterns

    def note(flag: bool, to: str, context_variables: ag2.ContextVariables) -> ag2.ReplyResult:
        """Take a note."""
        context_variables.update(
            {"flag": flag, "n": context_variables["n"] + 1, "log": [*context_variables["log"], to]}
        )
        target = ag2.TerminateTarget() if to == "end" else ag2.AgentNameTarget(to) if to else None
        return ag2.ReplyResult(message=f"noted {to}", target=target, context_variables=context_variables)

    agents = {}
    for name, spec in case["agents"].items():
        updaters = [autogen.UpdateSystemMessage("So far: {n}, {flag}.")] if spec["updates"] else []
        agents[name] = autogen.ConversableAgent(
            name, f"Be {name}.", llm_config=stage.config(name), functions=[add, note, fail],
            update_agent_state_before_reply=updaters,
        )  # fmt: skip
    for name, spec in case["agents"].items():
        add_handoffs(stage, agents, agents[name].handoffs, spec)

    user = autogen.UserProxyAgent("user", code_execution_config=False) if case["user"] else None
    settings = {"group_after_work": target_of(stage, agents, case["after_work"])} if case["after_work"] else {}
    pattern = getattr(patterns, case["pattern"])(
        agents[case["initial"]], list(agents.values()), user, {"llm_config": stage.config("chair")},
        ag2.ContextVariables({"flag": False, "n": 0, "log": []}), exclude_transit_message=case["hide"], **settings,
    )  # fmt: skip
    named = [{"role": "user", "content": f"<earlier, {name}>", "name": name} for name in agents]
    opening = {"text": "<the task>", "named": named[-1:], "history": named}[case["opening"]]
    result, context, last = initiate_group_chat(pattern, opening, case["rounds"])
    history = comparable(result.chat_history)
    is_hidden = history[-1]["name"] in (EXECUTOR, "(nested chat)")  # AG2 may give a hidden member as the last speaker
    return {"history": history, "context": context.to_dict(), "last": None if is_hidden else last.name}


def add_handoffs(stage: Stage, agents: dict, handoffs: object, spec: dict) -> None:
    from autogen.agentchat import group as ag2

    def parts(handoff: dict) -> dict:
        available = handoff["available"]
        if available and "key" in available:
            available = ag2.StringAvailableCondition(available["key"])
        elif available:
            available = ag2.ExpressionAvailableCondition(ag2.ContextExpression(available["expression"]))
        return {"target": target_of(stage, agents, handoff["target"]), "available": available}

    def on_context(handoff: dict) -> object:
        if "key" in handoff["condition"]:
            condition = ag2.StringContextCondition(variable_name=handoff["condition"]["key"])
        else:
            condition = ag2.ExpressionContextCondition(ag2.ContextExpression(handoff["condition"]["expression"]))
        return ag2.OnContextCondition(condition=condition, **parts(handoff))

    for number, handoff in enumerate(spec["llm"]):
        condition = ag2.ContextStrLLMCondition(ag2.ContextStr(template=f"Handoff {number} at {{n}}."))
        handoffs.add_llm_condition(ag2.OnCondition(condition=condition, **parts(handoff)))
    handoffs.add_context_conditions([on_context(handoff) for handoff in spec["context"]])
    if spec["fallback"]:
        handoffs.set_after_work(target_of(stage, agents, spec["fallback"]))
    for handoff in spec["after"]:  # one at a time: AG2's `add_after_works` forgets the fallback
        handoffs.add_after_work(on_context(handoff))


def target_of(stage: Stage, agents: dict, spec: dict) -> object:
    from autogen.agentchat import group as ag2
    from autogen.agentchat.group.targets.group_manager_target import GroupManagerTarget
    from autogen.agentchat.group.targets.transition_target import RandomAgentTarget

    def decide(text: str, context_variables: object) -> object:
        return ag2.FunctionTargetResult(target=ag2.AgentTarget(agents[spec["name"]]))

    def nested() -> object:
        inner = autogen.ConversableAgent("inner", "Be inner.", llm_config=stage.config("inner"))
        chat = {"recipient": inner, "message": "<a question>", "max_turns": 1}
        return ag2.NestedChatTarget(nested_chat_config={"chat_queue": [chat]})

    makers = {
        "agent": lambda: ag2.AgentTarget(agents[spec["name"]]),
        "name": lambda: ag2.AgentNameTarget(spec["name"]),
        "random": lambda: RandomAgentTarget([agents[name] for name in spec["names"]]),
        "function": lambda: ag2.FunctionTarget(decide),
        "end": ag2.TerminateTarget,
        "stay": ag2.StayTarget,
        "user": ag2.RevertToUserTarget,
        "manager": GroupManagerTarget,
        "nested": nested,
    }
    return makers[spec["kind"]]()


def comparable(messages: list[dict]) -> list[dict]:
    """Without the wording that the manual lists as our own: handoff tools, notices, errors, nested chats' names."""
    handoffs, shown = set(), []
    for message in messages:
        name, text = message.get("name"), message.get("content") or ""
        entry = {"name": "(nested chat)" if "nested" in (name or "") else name, "role": message["role"]}
        if calls := message.get("tool_calls"):
            handoffs = {call["id"] for call in calls if call["function"]["name"] not in TOOLS}
            entry["calls"] = [[c["id"], "(handoff)" if c["id"] in handoffs else c["function"]] for c in calls]
        elif message["role"] == "tool":
            entry["results"] = [result_of(one, handoffs) for one in message["tool_responses"]]
        else:
            is_scripted = text[:1] == "<" or text in ("TERMINATE", "Go on.", "Why?", "Thanks.", "More.", "")
            entry["text"] = text if is_scripted else "(notice)"
        shown.append(entry)
    return shown


def result_of(result: dict, handoffs: set[str]) -> list[str]:
    text = "(handoff)" if result["tool_call_id"] in handoffs else result["content"]
    return [result["tool_call_id"], "(error)" if text.startswith("Error") else text]


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    stage, outcomes = Stage(), []
    for case in json.loads(Path(sys.argv[1]).read_text()):
        stage.begin(case)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                outcome = (play_group if case["kind"] == "group" else play_pattern)(stage, case)
        except Exception as error:
            outcome = {"raised": f"{type(error).__name__}: {error}"}
        outcomes.append(outcome | {"requests": stage.asked})
    Path(sys.argv[2]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
