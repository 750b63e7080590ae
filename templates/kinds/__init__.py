"""The wording of each outcome kind: NAME/__init__.py has its `Wording`, and NAME/text.html.j2 its macros."""

from dataclasses import dataclass

from fitbrief.templates.wording import BaseWording
lazy from fitbrief.templates.view import View


@dataclass(frozen=True)
class KindWording(BaseWording):
    """The base class of each kind's `Wording`, which can also format metrics through the whole `View`."""

    view: View
