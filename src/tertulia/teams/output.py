"""Answers in the shape of a pydantic model."""

import json
from typing import Any, cast

from tertulia.agents.hooks import apply_reading_hooks
from tertulia.agents.model_replies import ask_model
from tertulia.agents.scope import Instruction
from tertulia.errors import ConfigError, ModelError, Refused
from tertulia.messages import Json, Origin
from tertulia.models.structured import bare_json, response_format

MAX_REPAIRS = 2


class Output(Instruction):
    """Asks for the answer as JSON, and checks it."""

    def __init__(self, model: Any) -> None:
        if not (isinstance(model, type) and hasattr(model, "model_validate_json")):
            raise ConfigError(f"output must be a subclass of pydantic's BaseModel, not {model!r}.")
        self.model: Any = model
        schema = json.dumps(cast(Any, model).model_json_schema())
        self.text = f"Give your final answer as JSON alone, in this schema: {schema}"

    def parse(self, text: str) -> Any:
        """The text as an instance of the model. Raises pydantic's ValidationError."""
        return self.model.model_validate_json(bare_json(text))

    async def repaired(self, text: str, author: Any, history: list[Json]) -> str:
        """JSON that fits. Only the author's model is asked again, so that no tool or code runs twice."""
        messages: list[Json] = []
        for repairs in range(MAX_REPAIRS + 1):
            problem = self._problem_with(text)
            if problem is None:
                return bare_json(text)
            if repairs == MAX_REPAIRS or author.client is None:
                break
            if not messages:
                messages = [{"role": "system", "content": author.system_message}]
                messages += await apply_reading_hooks(author, history)
            messages.append({"role": "user", "content": f"Your answer cannot be used: {problem}. {self.text}"})
            shape = {"response_format": response_format(self.model)}
            text = await ask_model(author, "repair", [*messages], optional=shape, origin=(origin := Origin()))
            if origin.refused:
                raise Refused(text)
            messages.append({"role": "assistant", "content": text})
        raise ModelError(f"{author.name}'s answer does not fit {self.model.__name__}: {problem}. Try another model.")

    def _problem_with(self, text: str) -> str | None:
        from pydantic import ValidationError

        try:
            self.parse(text)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, one['loc']))} {one['msg']}".strip() for one in error.errors()]
            return "; ".join(problems[:10])
        return None
