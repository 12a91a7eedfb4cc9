"""Web pages that need nothing from elsewhere."""

import base64
import hashlib
import json
from pathlib import Path

_POLICY = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'"


def page(name: str, data: object = None) -> str:
    """One file, whose policy lets only its own script run."""
    body, style, *scripts = (
        Path(__file__).with_name(file).read_text(encoding="utf-8")
        for file in (f"{name}.html", "style.css", "views.js", f"{name}.js")
    )
    script = "".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}; script-src 'sha256-{digest}'">
<link rel="icon" href="data:,">
<title>nimbert {name}</title>
<style>{style}</style>
{body}
<script type="application/json" id="data">{json.dumps(data).replace("<", "\\u003c")}</script>
<script type="module">{script}</script>
</html>
"""
