"""For the manual's reference: Markdown would take a docstring's `>>>` for three quotations."""

import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"(?m)^>>> .*(\n.+)*")


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
