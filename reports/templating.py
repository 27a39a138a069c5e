"""Load the Jinja templates in a package's `templates` directory."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def create_environment(package: str, *, html: bool = False) -> Environment:
    """Return a Jinja environment for the templates of `package`, with autoescaping if `html` is True.

    The variable delimiters are `<<` and `>>`, because workflow files and JavaScript contain braces.
    """
    return Environment(
        loader=PackageLoader(package),
        autoescape=html,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        variable_start_string="<<",
        variable_end_string=">>",
    )
