"""How penreg's code is compiled and cached. Numba's extension and private interfaces are used only here."""

from penreg.compiled.functions import inner, kernel

__all__ = ["inner", "kernel"]
