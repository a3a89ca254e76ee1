"""What our self-contained HTML pages begin with."""

_STYLE = """body { font: 15px/1.6 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 66em; margin: 1em auto; padding: 0 1em }
th, td { text-align: left; vertical-align: top }
th { font-weight: normal; color: #59636e; white-space: nowrap }"""


def page_head(title: str, style: str) -> str:
    """Its policy lets no script run and nothing load, whatever a user's text holds."""
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{_STYLE}{style}</style>
"""
