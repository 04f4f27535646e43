"""Results as text, HTML, Markdown, LaTeX, CSV and JSON."""
