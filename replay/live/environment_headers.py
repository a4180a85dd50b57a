"""The headers that a vendor's SDK takes from the environment: the organisation, the project, and custom ones."""

import os
import re
from typing import NamedTuple

from calltape.tracer.errors import InputError
from calltape.tracer.providers.base import Vendor

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Header(NamedTuple):
    variable: str
    name: str
    value: str  # it may be a credential


def variables_set(vendor: Vendor) -> list[str]:
    names = [*(variable for variable, _ in vendor.header_variables), vendor.custom_headers_variable]
    return [name for name in names if os.environ.get(name, "").strip()]


def read(vendor: Vendor) -> tuple[Header, ...]:
    """Lists the headers, of which a later one replaces an earlier one. May raise InputError, which quotes no value."""
    headers = [
        Header(variable, name, os.environ.get(variable, "").strip()) for variable, name in vendor.header_variables
    ]
    for line in os.environ.get(vendor.custom_headers_variable, "").split("\n"):
        name, _, value = line.partition(":")
        headers.append(Header(vendor.custom_headers_variable, name.strip(), value.strip()))
    given = tuple(header for header in headers if header.value)
    for variable, name, value in given:
        if not (_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise InputError(f"{variable} holds a character that a header cannot have. Correct it, or unset it.")
    return given
