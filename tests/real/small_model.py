"""The smallest real chat model, for tests of the embedded model and of real servers."""

import json
from importlib.util import find_spec

from openai.types.chat import ChatCompletion
from support import missing

from tertulia.errors import ModelError
from tertulia.models import local
from tertulia.models.local import hub, weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_model_gguf():
    """Download and convert the model, if that has not been done."""
    if not find_spec("xllamacpp"):
        missing("the local extra is not installed")
    try:
        return weights.locate(MODEL)[1]
    except ModelError as error:
        missing(str(error))


def small_model_folder():
    small_model_gguf()
    return hub.cached_folder(MODEL)


def request(messages, **options):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 48, **options}


def ask(messages, **options):
    return ChatCompletion.model_validate(local.complete(request(messages, **options)))


def variant(folder, target, **changes):
    """A model folder with some of its JSON files edited."""
    for path in folder.iterdir():
        if path.stem in changes:
            data = json.loads(path.read_bytes())
            changes[path.stem](data)
            (target / path.name).write_text(json.dumps(data))
        else:
            (target / path.name).symlink_to(path)
    return str(target)
