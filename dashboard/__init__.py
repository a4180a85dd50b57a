"""The Streamlit dashboard and the OTLP route. Nothing here is public Python."""
