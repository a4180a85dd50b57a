"""Gives a replayed program dummy default credentials, since a Vertex client would fetch a token before it asks."""

import functools
import importlib
import re
from types import ModuleType
from typing import Any

from calltape.replay.child.dummy_keys import DUMMY
from calltape.tracer.capture.http import import_hooks
from calltape.tracer.capture.session.live_conversation import place
from calltape.tracer.model import Conversation

_PROJECT = re.compile(r"/projects/([^/]+)/locations/")


def supply(conversation: Conversation) -> None:
    projects = (project for round_ in conversation.steps for project in _PROJECT.findall(round_.exchange.url))
    if project := next(projects, None):
        import_hooks.when_imported("google.auth", functools.partial(_patch, project))


def _patch(project: str, auth: Any) -> None:
    find = auth.default

    @functools.wraps(find)
    def default(*args: Any, **kwargs: Any) -> Any:
        if place.get().tool:  # an allowed tool needs the real ones
            return find(*args, **kwargs)
        return _dummy(importlib.import_module("google.oauth2.credentials")), project

    auth.default = default


def _dummy(module: ModuleType) -> Any:
    credentials = module.Credentials(DUMMY)
    credentials.refresh = lambda request: None
    return credentials
