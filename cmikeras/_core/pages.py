"""The reports' templates. Whatever is put into one is escaped, so a user's text stays text."""

import functools

import jinja2


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cmikeras", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    return environment


def render(template: str, **values: object) -> str:
    """`template` is a path inside the package."""
    return _environment().get_template(template).render(**values)
