"""Models that their makers have withdrawn, from the makers' deprecation pages.

The table only words an error. A request is always sent, since a gateway or an Azure deployment may keep a name alive.
"""

import re
from datetime import date

_SNAPSHOT = r"(-\d{4}-\d\d-\d\d)?"

# The names, the last day where it is one day for all of them, and what to use instead
_RETIRED: list[tuple[str, date | None, str]] = [
    (rf"gpt-4o-2024-05-13|(o1|o1-pro|o3-mini){_SNAPSHOT}", date(2026, 10, 23), "gpt-6.1-sol"),
    (rf"(o4-mini|gpt-4\.1-nano){_SNAPSHOT}", date(2026, 10, 23), "gpt-6.1-terra"),
    (rf"gpt-(4o|4\.1)(-mini)?{_SNAPSHOT}", date(2027, 1, 14), "gpt-6-luna"),
    (rf"(gpt-5|o3)(-pro)?{_SNAPSHOT}", date(2026, 12, 11), "gpt-6.1-sol"),
    (rf"gpt-5-(mini|nano){_SNAPSHOT}", date(2026, 12, 11), "gpt-6.1-terra"),
    (r"gpt-3\.?5-turbo.*|(text|code)-(davinci|curie|babbage|ada|cushman).*|o1-mini.*", None, "gpt-6.1-terra"),
    (r"gpt-4(-.*)?|gpt-4\.5-preview.*|o1-preview.*|chatgpt-4o-latest", None, "gpt-6.1-sol"),
    (r"claude-(instant|[123])\b.*|claude-(opus|sonnet)-4-(0|2025\d+)", None, "claude-sonnet-5"),
    (r"gemini-(pro|pro-vision|1\.[05]-.*|2\.0-.*)", None, "gemini-3.8-flash"),
]
_UNKNOWN_MODEL = re.compile(r"model.{0,80}(not exist|not found)|model_not_found", re.IGNORECASE)
_WITHDRAWN = re.compile(
    r"model.{0,80}(has been (deprecated|decommissioned|retired|shut down)|no longer available|end of its life)",
    re.IGNORECASE,
)


def advice(model: str, status: int, said: str) -> str:
    """What to set, if a refusal comes from a model's retirement. Otherwise nothing."""
    if status not in (404, 410) and not (_UNKNOWN_MODEL.search(said) or _WITHDRAWN.search(said)):
        return ""
    for names, last_day, successor in _RETIRED:
        if re.fullmatch(names, model):
            fix = f'Set "model": "{successor}". If your server still has it, check base_url.'
            return f"{model} {_retirement(last_day)}. {fix}"
    return f'{model} was retired. Set "model" to a current one.' if _WITHDRAWN.search(said) else ""


def _retirement(last_day: date | None) -> str:
    if last_day is None:
        return "was retired"
    return f"{'is to be' if last_day > date.today() else 'was'} retired on {last_day.day} {last_day:%B %Y}"
