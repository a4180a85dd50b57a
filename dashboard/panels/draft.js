// Names this browser to the server, and hands over the field that is being typed in before the page goes.

export default function ({ data: cookie }) {
  document.cookie = `${cookie}; path=/; samesite=strict`;
  const commit = () => document.activeElement?.blur(); // Streamlit sends a field's text when it loses the focus
  addEventListener("beforeunload", commit);
  return () => removeEventListener("beforeunload", commit);
}
