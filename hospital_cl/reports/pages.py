"""Self-contained HTML from templates."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from hospital_cl.core.text import chance, counted, percent


def as_data(value: object) -> Markup:
    """JSON that cannot end the element that holds it."""
    return htmlsafe_json_dumps(value, separators=(",", ":"))


_templates = Environment(
    loader=PackageLoader("hospital_cl.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"chance": chance, "counted": counted, "percent": percent, "as_data": as_data}


def render(template: str, script: str | None = None, **values: object) -> bytes:
    """The page may run the one script that is named here, and no other."""
    code = (files("hospital_cl.reports") / "templates" / script).read_text(encoding="utf-8") if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return _templates.get_template(template).render(values, script=Markup(code), script_sha256=digest).encode()
