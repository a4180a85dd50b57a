"""Records a tool-calling loop."""
