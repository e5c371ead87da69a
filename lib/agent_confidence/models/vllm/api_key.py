"""An API key that stays out of everything that is shown or stored."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote

from agent_confidence.errors import SetupError


@dataclass(frozen=True)
class ApiKey:
    variable: str
    """The environment variable that holds it."""
    value: str = field(repr=False)
    """Empty where there is no key."""

    @classmethod
    def read(cls, variable: str) -> Self:
        key = cls(variable, os.environ.get(variable, "").strip())
        if not re.fullmatch(r"[!-~]*", key.value):
            raise SetupError(f"the API key in {variable} has a space, or a character outside ASCII")
        return key

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.value}"} if self.value else {}

    def hide(self, text: str) -> str:
        """`text` without the key, plain or escaped. Shorten it afterwards, never before."""
        if not self.value:
            return text
        key = self.value
        forms = {key, json.dumps(key)[1:-1], repr(key)[1:-1], quote(key), quote(key, safe="")}
        longest_first = sorted(forms, key=lambda form: -len(form))
        return re.sub("|".join(map(re.escape, longest_first)), "[API key]", text)
