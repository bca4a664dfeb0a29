"""How far to trust a selection."""

from __future__ import annotations

from penreg.results.view import View


class Inference(View):
    pass
