"""Pure readers: from what was sent, received or saved into the model. No network, no store."""
