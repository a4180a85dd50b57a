// Scrolls the row that starts a run into view, once for each token.

let shown;

export default function ({ data: token }) {
  const reveal = () => document.querySelector(".st-key-launcher")?.scrollIntoView({ block: "nearest" });
  if (token && token !== shown) setTimeout(reveal, 150); // once Streamlit has laid the page out
  shown = token;
}
