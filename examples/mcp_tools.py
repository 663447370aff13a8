"""An assistant that uses the tools of an MCP server. This file is that server too. Needs the `mcp` extra."""

import sys
from datetime import date


def serve() -> None:
    from mcp.server import MCPServer

    server = MCPServer("calendar")

    @server.tool()
    def days_between(start: date, end: date) -> int:
        """Count the days from one date to another."""
        return (end - start).days

    server.run()


def chat() -> None:
    from tertulia import AssistantAgent, UserProxyAgent
    from tertulia.tools.mcp import MCPTools

    assistant = AssistantAgent("assistant", "Answer with the help of your tools, then write TERMINATE.")
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    tools = MCPTools.stdio(sys.executable, __file__, "--serve")
    tools.register(caller=assistant, executor=user)
    user.initiate_chat(assistant, message="How many days lie between 2024-02-01 and 2024-03-01?", max_turns=4)


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else chat()
