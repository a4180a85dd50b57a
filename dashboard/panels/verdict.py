"""How to replay a conversation against today's code."""

import streamlit as st

from calltape.dashboard.workspace import Workspace
from calltape.tracer.model import Conversation


def draw(workspace: Workspace, conversation: Conversation) -> None:
    st.code(f"calltape replay {conversation.id}", "bash")
