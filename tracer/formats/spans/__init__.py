"""OpenTelemetry spans, read and written.

`otlp` and `exports` decode spans; a module for each dialect of attributes turns one into rounds and tool runs;
`traces` gathers those into conversations, in whatever order they come. `writing` goes the other way.
"""
