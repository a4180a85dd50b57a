"""OpenTelemetry spans, read and written."""
